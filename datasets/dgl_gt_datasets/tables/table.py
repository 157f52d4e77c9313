"""What every table offers, wherever it lies."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from dgl_gt_datasets.tables.names import fold, listing, missing_column, readings


@contextlib.contextmanager
def reading(where: str) -> Iterator[None]:
    """Turn the errors of the table libraries into errors that name the table."""
    try:
        yield
    except (pl.exceptions.PolarsError, pa.ArrowException) as error:
        cause = "; ".join(str(part).partition("\n")[0] for part in error.args)
        raise ValueError(f"cannot read {where}: {cause}. Check that it is whole, with one type a column.") from error
    except OSError as error:
        if isinstance(error.__cause__, OSError):  # an inner call has named the table
            raise
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise type(error)(f"cannot read {where}: {cause}.") from error


class Table:
    """Named columns in memory, read whole or in blocks of rows.

    Attributes:
        where: what messages call the table.
        mark: the decimal mark of its text, if known.
        date_format: the form of its dates, if the user has named it.
        says_undirected: whether a comment above it does, as in SNAP's and KONECT's lists.
        notes: what was guessed in reading it.
    """

    date_format: str | None = None
    has_header = True
    says_undirected = False
    notes: Sequence[str] = ()

    def __init__(self, frame: pl.DataFrame, where: str, mark: str | None = None) -> None:
        self.frame, self.names, self.where, self.mark = frame, frame.columns, where, mark

    def blocks(self, names: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        """These columns, at most ``rows`` rows at a time, in the table's order."""
        return self.read(names).iter_slices(rows)

    def read(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns, whole."""
        return pl.DataFrame([self.frame[name] for name in names])

    def settle_mark(self, names: Sequence[str], given: str | None) -> None:
        """Set ``mark`` from these columns alone, unless it is given."""
        self.mark = given

    def conventions(self) -> dict[str, Any]:
        """What this reading has settled, and a later table must follow."""
        return ({"decimal": self.mark} if self.mark in (".", ",") else {}) | (
            {} if self.has_header else {"header": False}
        )

    def drop_repeated_headers(self, ends: Sequence[str] = (), ids: pl.Series | None = None) -> list[str]:
        """Drop the rows that repeat the header, as in text files joined end to end, and return a note.

        Such a row is an edge if it has only ``ends``, and they name nodes: among ``ids``, or else in other rows.
        """
        return []

    def in_memory(self, names: Sequence[str]) -> "Table":
        """These columns, with no tie to a file."""
        table = Table(self.read(names), self.where, self.mark)
        table.date_format = self.date_format
        return table

    def row(self, index: int) -> str:
        """What messages call a row: by its number in the user's table."""
        return f"row {index + 1:,}"

    def dtype(self, name: str) -> pl.DataType:
        """A column's type, without reading it."""
        return next(self.blocks([name], 1), pl.DataFrame({name: []}))[name].dtype

    def pick(self, names: Sequence[str], rows: np.ndarray, block_rows: int = 1 << 14) -> pl.DataFrame:
        """These rows of these columns, in the order given, without holding the others."""
        if not names:
            return pl.DataFrame()
        ascending, picked, start = np.sort(rows), [], 0
        for block in self.blocks(names, block_rows):
            picked.append(block[ascending[slice(*ascending.searchsorted([start, start + len(block)]))] - start])
            start += len(block)
        return pl.concat(picked or [self.read(names)])[ascending.searchsorted(rows)]

    def only(self, names: Sequence[str]) -> "Table":
        """A table with these columns that holds no other in memory."""
        return self.in_memory(names)

    def find(self, name: str) -> str | None:
        """The column with this name, or else the one that differs from it only in case and spacing."""
        if name in self.names:
            return name
        found = [other for other in self.names if fold(other) == fold(name)]
        found = found or [other for other in self.names if fold(name) in readings(other)]
        if len(found) > 1:
            raise ValueError(f"in {self.where}, {name!r} may mean any of {listing(found)}. Rename all but one.")
        return found[0] if found else None

    def require(self, name: str, option: str) -> str:
        """``find``, for a column that must be there."""
        if (found := self.find(name)) is None:
            way_out = f"Name the right one with the `{option}` option"
            raise missing_column(name, self.names, self.where, f"{way_out}, or correct `separator` or `header`.")
        return found


class ExtendedTable(Table):
    """A table, and below it rows that fill only some of its columns."""

    def __init__(self, table: Table, rows: pl.DataFrame) -> None:
        self.table, self.rows = table, rows
        self.names, self.where, self.mark, self.date_format = table.names, table.where, table.mark, table.date_format

    def blocks(self, names: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        for block in self.table.blocks(names, rows):
            yield block
        yield from block.clear(len(self.rows)).iter_slices(rows)

    def read(self, names: Sequence[str]) -> pl.DataFrame:
        frame = self.table.read(names)
        added = frame.clear(len(self.rows)).with_columns(column for column in self.rows if column.name in names)
        as_text = [
            pl.col(name).cast(pl.String)
            for name, kind in self.rows.schema.items()
            if name in names and kind == pl.String
        ]
        return pl.concat([frame.with_columns(as_text), added], how="vertical_relaxed")


class CutTable(Table):
    """The rows of a table that a boolean ``keep`` marks."""

    def __init__(self, table: Table, keep: np.ndarray) -> None:
        self.table, self.keep = table, keep
        self.names, self.where, self.mark, self.date_format = table.names, table.where, table.mark, table.date_format

    def blocks(self, names: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        start = 0
        for block in self.table.blocks(names, rows):
            yield block.filter(self.keep[start : (start := start + len(block))])

    def read(self, names: Sequence[str]) -> pl.DataFrame:
        return self.table.read(names).filter(self.keep) if names else pl.DataFrame()

    def only(self, names: Sequence[str]) -> Table:
        return CutTable(self.table.only(names), self.keep)

    def row(self, index: int) -> str:
        return self.table.row(int(np.flatnonzero(self.keep)[index]))
