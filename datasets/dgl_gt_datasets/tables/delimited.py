"""Delimited text files, as people save them."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.layout import COMMENT, SPACES, Layout, TextOptions, named_layout, sniffed_layout
from dgl_gt_datasets.tables.names import check_names, count, listing
from dgl_gt_datasets.tables.table import Table

_HEAD_BYTES = 1 << 20  # the header must end within these
_HEAD_LINES = 500


class TextTable(Table):
    """A text file, with every cell as it was written.

    Args:
        headers: the names by which its header may be known: those of the id column, or of the two ends.
        ids: node ids, which no header holds.
    """

    def __init__(
        self, path: Path, role: str, headers: Sequence[Sequence[str]], options: TextOptions, ids: pl.Series | None
    ) -> None:
        where = f"the {role} table {path}"
        raw = as_utf8(path, options.encoding, where)
        head = raw[:_HEAD_BYTES].splitlines(keepends=True)[:_HEAD_LINES]
        lines = [line.decode(errors="ignore").rstrip("\r\n") for line in head]
        layout = named_layout(lines, headers, options.separator) or sniffed_layout(lines, options, len(headers[0]), ids)
        if layout is None:
            raise ValueError(f"{where} is empty. It needs a row for each {role}.")
        given = layout.fields if layout.header else [f"column_{place + 1}" for place in range(len(layout.fields))]
        names = [name.strip() or f"Unnamed: {place}" for place, name in enumerate(options.columns or given)]
        if len(names) != len(given):
            raise ValueError(f"{where} has {count(len(given), 'column')}, but `{role}_columns` names {listing(names)}.")
        check_names(names, where)
        start = sum(map(len, head[: layout.start]))
        body = _single_spaces(raw[start:]) if layout.separator == SPACES else pa.py_buffer(raw)[start:]
        frame = _parse(body, layout, names, where)

        last = frame.item(-1, -1)
        if "\n" in last and not raw[-_HEAD_BYTES:].rstrip().endswith(b'"'):
            raise ValueError(f"{where} has a quote that is never closed, before {last[:40]!r}. Close or remove it.")
        frame = frame.slice(layout.header)
        unwanted = pl.all_horizontal(pl.all().str.strip_chars() == "")
        if not layout.by_name and any(re.match(COMMENT, line) for line in lines):
            unwanted |= pl.first().str.contains(f"^{COMMENT}")
        unnamed = [name for name, field in zip(names, layout.fields, strict=True) if not field]
        super().__init__(frame.filter(~unwanted).drop(name for name in unnamed if (frame[name] == "").all()), where)
        self.layout, self.has_header = layout, layout.header
        self.says_undirected = any(re.match(r"# Undirected graph|% sym\b", line) for line in lines[: layout.start])
        self.header = {name: field.strip() for name, field in zip(names, layout.fields, strict=True)}
        is_plain = layout.start == 0 and (layout.by_name or options.header is not None)
        self.notes = [] if is_plain else [_header_note(layout, role, [] if options.columns else self.names)]

    def settle_mark(self, names: Sequence[str], given: str | None) -> None:
        self.mark = cells.decimal_mark(self.read(names), self.layout.separator, given)

    def drop_repeated_headers(self, ends: Sequence[str] = (), ids: pl.Series | None = None) -> list[str]:
        if not self.has_header:
            return []
        alike = (pl.nth(place).str.strip_chars() == self.header[name] for place, name in enumerate(self.names))
        rest = self.frame.filter(~pl.all_horizontal(alike))
        if not (repeats := len(self.frame) - len(rest)):
            return []
        if set(ends) == set(self.names):
            nodes = cells.text(pl.concat(rest.get_columns()) if ids is None else ids)
            if (any if ids is None else all)(self.header[end] in nodes for end in ends):
                return [f"Kept as an edge between the nodes {listing(ends)}: {count(repeats, 'row')} like the header."]
        self.frame = rest
        return [f"Left out of {self.where}: {count(repeats, 'row')} like the header."]


def _header_note(layout: Layout, role: str, names: list[str]) -> str:
    start = f"The {role} table starts at line {layout.start + 1}, {listing(layout.fields)}"
    if layout.by_name:
        return f"{start}."
    if layout.header:
        return f"{start}, which is read as its header. Otherwise pass --no-header."
    renaming = f" `{role}_columns` can rename {listing(names)}." if names and role in ("node", "edge") else ""
    return f"{start}, with no header (otherwise pass --header).{renaming}"


def as_utf8(path: Path, encoding: str | None, where: str) -> bytes:
    """The text of a file, which may be packed."""
    with pa.input_stream(path) as stream:  # unpacks by the file's suffix
        raw = stream.read()
    try:
        text = raw.decode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}. Use one of Python's names, such as cp1252.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{where} is not {encoding or 'UTF-8'} text (line {line}). Name its `encoding`, such as cp1252 or utf-16, "
            "or save it as 'CSV UTF-8'."
        ) from error
    return (text.encode() if encoding else raw).removeprefix(codecs.BOM_UTF8)


def _single_spaces(text: bytes) -> pa.Buffer:
    """Text with one space between fields. Where there are quotes, spaces may be part of a value, and stay."""
    if b'"' not in text:
        text = text.replace(b"\t", b" ")
        while b"  " in text:
            text = text.replace(b"  ", b" ")
    for end in (b"\n", b"\r"):
        text = text.replace(b" " + end, end).replace(end + b" ", end)
    return pa.py_buffer(text.strip(b" "))


def _parse(data: pa.Buffer, layout: Layout, names: list[str], where: str) -> pl.DataFrame:
    """The rows, with the header among them. Arrow's parser, unlike polars', reports a row that is too short."""
    ragged: list[pyarrow.csv.InvalidRow] = []
    separator = layout.separator

    def keep_for_report(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip() and not re.match(COMMENT, row.text):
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
            f"{where} has {count(len(ragged), 'row')} without the first line's {len(names)} fields, such as row "
            f"{row.number - layout.header:,} with {row.actual_columns}: {row.text[:80]!r}. Put quotes around values "
            f"that hold {separator!r}, close every quote, and remove titles and totals, or name another `separator`."
        )
    return pl.DataFrame(table)
