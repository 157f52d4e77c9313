"""Where the table of a text file starts, what separates its fields, and whether it has a header."""

import csv
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from dgl_gt._runtime.checks import check_choice
from dgl_gt_datasets.tables import duck
from dgl_gt_datasets.tables.names import fold, readings

SPACES = " "  # as a separator: any run of spaces and tabs
COMMENT = r"[#%]+(\s|$)"
_SEPARATORS = ",\t;|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class TextOptions:
    """What the user, or an earlier reading, says of a text file. See ``read_tables``."""

    separator: str | None = None
    header: bool | None = None
    columns: Sequence[str] = ()
    encoding: str | None = None

    @classmethod
    def of(cls, settled: Mapping[str, Any]) -> "TextOptions":
        """Those among the result of ``text_options``."""
        return cls(**{name: settled[name] for name in cls.__annotations__ if name in settled})


def text_options(earlier: Mapping[str, Any] | None, **given: Any) -> dict[str, Any]:
    """How to read one file, as plain data: the options that are ``given``, checked, and else an earlier reading's."""
    check_choice("decimal mark", given["decimal"] or ".", (".", ","))
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(given["separator"], given["separator"])
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f"the separator must be one character such as ';', or 'tab' or 'space', got {separator!r}.")
    names = given.get("columns") or ()
    given |= {"separator": separator, "columns": names.split(",") if isinstance(names, str) else list(names) or None}
    return {**(earlier or {}), **{name: value for name, value in given.items() if value is not None}}


@dataclass(frozen=True)
class Layout:
    """The index of the table's first line, that line's fields, and whether they are a header by their very names."""

    start: int
    separator: str
    fields: list[str]
    header: bool
    by_name: bool = False


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == SPACES else line
    return next(csv.reader([line[: csv.field_size_limit() - 1]], delimiter=separator, skipinitialspace=True), [])


def named_layout(lines: list[str], headers: Sequence[Sequence[str]], separator: str | None) -> Layout | None:
    """The layout whose header holds all the names of one of ``headers``, which come in order of preference."""
    rows = [
        (start, each, fields, set().union(*map(readings, fields)))
        for start, line in enumerate(lines[:_TITLE_LINES])
        if any(fold(names[0]).strip(":") in fold(line) for names in headers)
        for each in (separator or "") + _SEPARATORS
        for fields in [_split(line, each)]
    ]
    for names in headers:
        if found := [row for row in rows if row[3].issuperset(map(fold, names))]:
            start, each, fields, _ = min(found, key=lambda row: (row[0], -len(row[2])))
            return Layout(start, each, fields, header=True, by_name=True)
    return None


def sniffed_layout(lines: list[str], options: TextOptions, id_columns: int, ids: pl.Series | None) -> Layout | None:
    """The layout that DuckDB finds below comments and titles, or None if there is no row.

    Above text any line seems a header to DuckDB. It is none if its first ``id_columns`` are like other rows' ids.
    """
    rows = [(start, line) for start, line in enumerate(lines) if line.strip(_SEPARATORS + SPACES)]
    marks = tuple(mark for mark in "#%" if not any(mark in line for _, line in rows[len(rows) // 2 + 1 :]))
    rows = [row for row in rows if not re.match(COMMENT, row[1])]
    rows = list(itertools.dropwhile(lambda row: row[1].startswith(marks), rows))
    if not rows:
        return None
    separator = options.separator
    if not separator and any(re.match(r"\s*\d+ +\d+(\s|$)", line) for _, line in rows[-20:]):
        separator = SPACES
    if separator != SPACES:
        separators = separator or _SEPARATORS
        table = list(itertools.dropwhile(lambda row: not set(row[1].strip(separators)) & set(separators), rows))
        sample = [line for _, line in table]
        while sample and all(line[-1] in separators for line in sample):  # DuckDB doubts a header with an empty name
            sample = [line[:-1] for line in sample]
        if 2 * len(table) > len(rows) and (found := duck.sniff(sample, separator)):
            rows, (separator, header) = table, found
        elif separator:
            return Layout(rows[0][0], separator, _split(rows[0][1], separator), options.header is not False)
        else:
            separator = SPACES
    if separator == SPACES:
        header = (duck.sniff([" ".join(line.split()) for _, line in rows], SPACES) or (SPACES, True))[1]
    first, *others = ([field.strip() for field in _split(line, separator)] for _, line in rows)
    places = [place for place, field in enumerate(first) if field][:id_columns]
    known = [row[place] for row in others if row != first for place in places if place < len(row)]
    header = header and not _are_ids([first[place] for place in places], known, ids)
    return Layout(rows[0][0], separator, first, header if options.header is None else options.header)


def _are_ids(fields: list[str], others: list[str], ids: pl.Series | None) -> bool:
    """Whether one of these fields is a node's id, or differs from one only in its digits."""
    if ids is not None and ids.is_in(fields).any():
        return True
    known = others + ([] if ids is None else ids.drop_nulls().head(1000).to_list())
    return not {re.sub(r"\d+", "0", field) for field in fields}.isdisjoint(re.sub(r"\d+", "0", id) for id in known)
