"""CSV and TSV files, as people save them, to a frame of text."""

import csv
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from dgl_gt_datasets.tables.names import check_names, count, fold, missing_column

_SEPARATORS = ",\t;|"
_HEAD_BYTES = 1 << 20  # the header must end within these
_HEAD_LINES = 50


def read_delimited(path: Path, required: Sequence[str], where: str) -> tuple[pl.DataFrame, str]:
    """Every cell as it was written, and the separator. The header is the first line that names ``required``."""
    with pa.input_stream(path) as stream:  # unpacks by the file's suffix
        raw = stream.read()
    try:
        raw.decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{where} is not UTF-8 text (line {line}). Save it as 'CSV UTF-8' or as Parquet.") from error

    lines = raw[:_HEAD_BYTES].splitlines(keepends=True)[:_HEAD_LINES]
    skipped, separator, header = _find_header([line.decode("utf-8-sig", "ignore") for line in lines], required, where)
    names = [name.strip() or f"Unnamed: {place}" for place, name in enumerate(header)]
    check_names(names, where)
    frame = _parse(pa.py_buffer(raw)[sum(map(len, lines[:skipped])) :], separator, names, where)

    last = frame.item(-1, -1)
    if "\n" in last and not raw[-_HEAD_BYTES:].rstrip().endswith(b'"'):
        raise ValueError(f"{where} has a quote that is never closed, before {last[:40]!r}. Close or remove it.")
    cells = [pl.nth(place).str.strip_chars() for place in range(len(names))]
    empty = pl.all_horizontal(cell == "" for cell in cells)
    padding = [name for name, given in zip(names, header, strict=True) if not given and (frame[name] == "").all()]
    return frame.slice(1).filter(~empty).drop(padding), separator


def _find_header(lines: list[str], required: Sequence[str], where: str) -> tuple[int, str, list[str]]:
    """The header's line index, its separator and its fields."""
    readings = [
        (index, separator, next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True)))
        for index, line in enumerate(lines)
        for separator in _SEPARATORS
        if line.strip() and len(line) < csv.field_size_limit()
    ]
    if not readings:
        raise ValueError(f"{where} is empty. It needs a header line that names {' and '.join(map(repr, required))}.")

    def absent(fields: list[str]) -> list[str]:
        return [name for name in required if fold(name) not in map(fold, fields)]

    if found := [reading for reading in readings if not absent(reading[2])]:
        return min(found, key=lambda reading: (reading[0], -len(reading[2])))
    fields = max((fields for _, _, fields in readings), key=len)
    way_out = (
        "Name the right column in the options, or add a header line. "
        "Fields are separated by commas, tabs, semicolons or bars."
    )
    raise missing_column(absent(fields)[0], fields, where, way_out)


def _parse(data: pa.Buffer, separator: str, names: list[str], where: str) -> pl.DataFrame:
    """The header and the rows below it. Arrow's parser, unlike polars', reports a row that is too short."""
    ragged: list[pyarrow.csv.InvalidRow] = []

    def keep_for_report(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip():
            ragged.append(row)
        return "skip"

    if data[-1:].to_pybytes() not in (b"\n", b"\r"):  # Arrow cannot read a lone line that has no end
        data = pa.py_buffer(data.to_pybytes() + b"\n")
    table = pyarrow.csv.read_csv(
        data,
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=keep_for_report),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if ragged:
        row = ragged[0]
        raise ValueError(
            f"{where} has {count(len(ragged), 'row')} without the header's {len(names)} fields, such as row "
            f"{row.number - 1:,} with {row.actual_columns}: {row.text[:80]!r}. Put quotes around values that hold "
            f"{separator!r}, close every quote, and remove notes and totals."
        )
    return pl.DataFrame(table)
