"""Predictions to CSV, TSV or Parquet."""

import csv
import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from dgl_gt._runtime.files import atomic_path
from dgl_gt_datasets.tables.names import check_distinct, count

BLOCK_CELLS = 1 << 22
_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet")
_FORMULA = r"^\s*[=+@\-\x{FF1D}\x{FF0B}\x{FF20}\x{FF0D}]"  # some spreadsheets run the full-width signs too
_WRITTEN = re.compile(r"(?s)(prediction|probability|embedding|label)(_.*)?|id|type|split|source|target|score|rank")

Columns = Mapping[str, pl.Series | np.ndarray]


def check_output_path(
    path: str | os.PathLike[str], *, inputs: Iterable[str | os.PathLike[str]] = (), overwrite: bool = False
) -> Path:
    """Raise now if predictions could not be written to ``path``, or would land on or in one of ``inputs``.

    Without ``overwrite``, the only file that may be there already is an earlier table of predictions.
    """
    target = Path(path).expanduser()
    if not target.name.lower().endswith(_SUFFIXES):
        raise ValueError(f"cannot tell a format from the name {target}. End it in one of {', '.join(_SUFFIXES)}.")
    for source in inputs:
        if target.resolve().is_relative_to(Path(source).expanduser().resolve()):
            raise ValueError(f"writing {target} would change the input {source}. Choose another path.")
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Name a file.")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(f"cannot write {target}: {folder} is a file. Choose another folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {target}: {folder} is read-only. Choose another folder.")
    if not overwrite and target.exists() and target.stat().st_size and not _holds_predictions(target):
        raise FileExistsError(
            f"{target} exists and is not a table of predictions. Choose another path, or replace it with "
            "--overwrite (overwrite=True)."
        )
    return target


def _separator(path: Path) -> str:
    return "\t" if path.name.lower().removesuffix(".gz").endswith(".tsv") else ","


def _holds_predictions(path: Path) -> bool:
    """Whether a file has a column of results, and no column that someone else must have added."""
    try:
        if path.suffix.lower() == ".parquet":
            names = pq.read_schema(path).names
        else:
            with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8") as file:
                names = next(csv.reader(file, delimiter=_separator(path)), [])
    except (ValueError, OSError, EOFError, csv.Error, zlib.error):
        return False
    is_result = any(name.startswith("prediction") for name in names) or {"source", "target", "score"} <= set(names)
    return is_result and all(map(_WRITTEN.fullmatch, names))


def write_predictions(
    path: str | os.PathLike[str],
    columns: Columns,
    *,
    on_rows: Callable[[int], object] | None = None,
    overwrite: bool = False,
    escape_formulas: bool = True,
) -> list[str]:
    """Write columns of one length, atomically, and return notes for the user.

    Args:
        columns: a 2-D array becomes a list column in Parquet, and ``name_0``, ``name_1``, ... in a text file.
        on_rows: called with the number of rows in each block once it is written.
        overwrite: replace a file even if it is not a table of predictions.
        escape_formulas: in a text file, put ``'`` before values and column names that a spreadsheet would run as a
            formula. A note counts them.
    """
    target = check_output_path(path, overwrite=overwrite)
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) != 1 or any(len(values.shape) > 2 for values in columns.values()):
        shapes = {name: values.shape for name, values in columns.items()}
        raise ValueError(f"the columns must be vectors or matrices with one number of rows, got {shapes}.")
    name = target.name.lower()
    blocks = _blocks(columns, flat=not name.endswith(".parquet"), on_rows=on_rows)
    try:
        with atomic_path(target) as temporary:
            if name.endswith(".parquet"):
                _write_parquet(temporary, blocks)
                return []
            return _write_text(temporary, blocks, _separator(target), escape_formulas)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"cannot write {target}: {error}. Pass columns of numbers or text.") from error


def _blocks(columns: Columns, flat: bool, on_rows: Callable[[int], object] | None) -> Iterator[pl.DataFrame]:
    """At least one block, so that a table without rows has its header."""
    rows = len(next(iter(columns.values())))
    step = max(1, BLOCK_CELLS // sum(int(np.prod(values.shape[1:])) for values in columns.values()))
    for start in range(0, max(rows, 1), step):
        parts = [part for name, values in columns.items() for part in _series(name, values[start : start + step], flat)]
        check_distinct([part.name for part in parts], "the output")
        yield pl.DataFrame(parts)
        if on_rows:
            on_rows(len(parts[0]))


def _series(name: str, values: pl.Series | np.ndarray, flat: bool) -> list[pl.Series]:
    if len(values.shape) == 1:
        return [pl.Series(name, values)]
    if flat:
        return [pl.Series(f"{name}_{place}", column) for place, column in enumerate(np.asarray(values).T)]
    return [pl.Series(name, np.ravel(values)).reshape(values.shape).arr.to_list()]


def _write_parquet(path: Path, blocks: Iterator[pl.DataFrame]) -> None:
    first = next(blocks).to_arrow()
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for block in blocks:
            writer.write_table(block.to_arrow())


def _write_text(path: Path, blocks: Iterator[pl.DataFrame], separator: str, escape: bool) -> list[str]:
    changed, example = 0, None

    def escaped(text: pl.Series) -> pl.Series:
        nonlocal changed, example
        is_number = text.str.contains(r"^[+-]?\d*\.?\d+([eE][+-]?\d+)?$")
        if not escape or not (risky := (text.str.contains(_FORMULA) & ~is_number).fill_null(False)).any():
            return text
        changed, example = changed + int(risky.sum()), example or text.filter(risky)[0]
        return ("'" + text).zip_with(risky, text).alias(text.name)

    with path.open("wb") as file:
        for index, block in enumerate(blocks):
            texts = block.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
            block = block.with_columns(escaped(text) for text in texts)
            if index == 0:
                block.columns = escaped(pl.Series(block.columns)).to_list()
            data = block.write_csv(separator=separator, include_header=index == 0, quote_style="non_numeric").encode()
            file.write(gzip.compress(data, 3, mtime=0) if path.suffix.lower() == ".gz" else data)
    if not changed:
        return []
    return [
        f"Put ' before {count(changed, 'cell')} that a spreadsheet would run as a formula, such as {example!r}. "
        "For exact text, write Parquet or pass --no-escape-formulas (escape_formulas=False)."
    ]
