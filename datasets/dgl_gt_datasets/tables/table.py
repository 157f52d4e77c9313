"""One table, wherever it lies: a text file, Parquet files or a data frame. Parquet stays on disk until asked for."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.delimited import read_delimited
from dgl_gt_datasets.tables.names import check_names, count, fold, listing, missing_column

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | pd.DataFrame"
_PARQUET = (".parquet", ".parq", ".pq")


@contextlib.contextmanager
def reading(where: str) -> Iterator[None]:
    """Turn the errors of the table libraries into errors that name the table."""
    try:
        yield
    except (pl.exceptions.PolarsError, pa.ArrowException) as error:
        cause = "; ".join(str(part).partition("\n")[0] for part in error.args)
        raise ValueError(f"cannot read {where}: {cause}. Check that it is whole, with one type a column.") from error
    except OSError as error:
        raise type(error)(f"cannot read {where}: {error.strerror or error}.") from error


class Table:
    """Named columns in memory, read whole or in blocks of rows.

    Attributes:
        where: what messages call the table.
        mark: the decimal mark of its text, if known.
    """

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

    def find(self, name: str) -> str | None:
        """The column with this name, or else the one that differs from it only in case and spacing."""
        if name in self.names:
            return name
        found = [other for other in self.names if fold(other) == fold(name)]
        if len(found) > 1:
            raise ValueError(f"in {self.where}, {name!r} may mean any of {listing(found)}. Rename all but one.")
        return found[0] if found else None

    def require(self, name: str, option: str) -> str:
        """``find``, for a column that must be there."""
        if (found := self.find(name)) is None:
            raise missing_column(name, self.names, self.where, f"Name the right one with the `{option}` option.")
        return found


class TextTable(Table):
    """A CSV or TSV file, with every cell as it was written."""

    def __init__(self, path: Path, required: Sequence[str], where: str) -> None:
        frame, self.separator = read_delimited(path, required, where)
        super().__init__(frame, where)

    def settle_mark(self, names: Sequence[str], given: str | None) -> None:
        self.mark = cells.decimal_mark(self.read(names), self.separator, given)

    def drop_repeated_headers(self, ends: Sequence[str] = (), ids: pl.Series | None = None) -> list[str]:
        """Drop the rows that repeat the header, as in files joined end to end, and return a note.

        Such a row is an edge if it has only ``ends``, and they name nodes: among ``ids``, or else in other rows.
        """
        spelled = {name: "" if name.startswith("Unnamed: ") else name for name in self.names}
        alike = pl.all_horizontal(pl.col(name).str.strip_chars() == text for name, text in spelled.items())
        rest = self.frame.filter(~alike)
        if not (repeats := len(self.frame) - len(rest)):
            return []
        if set(ends) == set(self.names):
            nodes = cells.text(pl.concat(rest.get_columns()) if ids is None else ids)
            if (any if ids is None else all)(end in nodes for end in ends):
                return [f"Kept as an edge between the nodes {listing(ends)}: {count(repeats, 'row')} like the header."]
        self.frame = rest
        return [f"Left out of {self.where}: {count(repeats, 'row')} like the header."]


class ParquetTable(Table):
    """A Parquet file or a folder of parts. Arrow streams it, in little memory however large its row groups are."""

    def __init__(self, path: Path, where: str) -> None:
        parts = _parts(path, where) if path.is_dir() else [path]
        self.where, self.mark, self.stamps = where, None, {part: _stamp(part) for part in parts}
        first, *others = schemas = [pq.read_schema(part) for part in parts]
        check_names(first.names, where)
        for part, schema in zip(parts[1:], others, strict=True):
            if differing := sorted(set(schema.names) ^ set(first.names)):
                raise ValueError(
                    f"the parts of {where} differ: only one of {parts[0].name} and {part.name} has "
                    f"{listing(differing)}. Keep one table a folder."
                )
        # Folders such as zip=02134/ give columns of text, and parts may differ in a column's type.
        folders = [name.partition("=") for name in parts[0].relative_to(path).parts[:-1]]
        keys = pa.schema((name, pa.string()) for name, equals, _ in folders if equals and name not in first.names)
        schema = pl.concat([pl.DataFrame(each.empty_table()) for each in schemas], how="diagonal_relaxed").to_arrow()
        self.dataset = ds.dataset(
            [part.as_posix() for part in parts],
            pa.unify_schemas([schema.schema if others else first, keys]),
            ds.ParquetFileFormat(pre_buffer=False, use_buffered_stream=True, buffer_size=1 << 16),
            partitioning=ds.HivePartitioning(keys),
            partition_base_dir=path.as_posix(),
        )
        indexes = [] if others else (first.pandas_metadata or {}).get("index_columns", [])
        # pandas stores an evenly spaced index as its start and step alone.
        self.ranges = {str(each["name"]): each for each in indexes if isinstance(each, dict) and each["name"]}
        self.names = list(dict.fromkeys([*self.dataset.schema.names, *self.ranges]))

    def blocks(self, names: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        stored, start = [name for name in self.dataset.schema.names if name in names], 0
        with reading(self.where):
            if changed := [part for part, stamp in self.stamps.items() if _stamp(part) != stamp]:
                raise ValueError(f"{changed[0]} changed while it was in use. Read the tables again.")
            fields = {name: ds.field(name) for name in stored or self.dataset.schema.names[:1]}
            scanner = self.dataset.scanner(fields, batch_size=rows, batch_readahead=0, fragment_readahead=0)
            for batch in itertools.chain([scanner.projected_schema.empty_table()], scanner.to_batches()):
                block, places = pl.DataFrame(batch), np.arange(start, start := start + len(batch), dtype=np.int64)
                implied = {name: index["start"] + index["step"] * places for name, index in self.ranges.items()}
                yield pl.DataFrame({name: block[name] if name in stored else implied[name] for name in names})

    def read(self, names: Sequence[str]) -> pl.DataFrame:
        return pl.concat(self.blocks(names, 1 << 20))


def _stamp(part: Path) -> tuple[int, int]:
    status = part.stat()
    return status.st_size, status.st_mtime_ns


def _parts(folder: Path, where: str) -> list[Path]:
    """The Parquet files in a folder, without the hidden and ``_SUCCESS`` files that writers leave."""
    parts = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.suffix.lower() in (*_PARQUET, "")
        and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise ValueError(f"{where} is a folder without Parquet files. Name a file, or a folder of Parquet parts.")
    return parts


def open_table(source: Source, role: str, required: Sequence[str]) -> Table:
    """Open the ``role`` ("node" or "edge") table. ``required`` names tell a text file's header from its title."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        where = f"the {role} table {path}"
        with reading(where):
            if path.is_dir() or path.suffix.lower() in _PARQUET:
                return ParquetTable(path, where)
            if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".arrow"):
                raise ValueError(f"{where} is a {path.suffix} file. Save it as CSV, TSV or Parquet.")
            return TextTable(path, required, where)
    where = f"the {role} table"
    with reading(where):
        if isinstance(source, pl.DataFrame | pl.LazyFrame):
            check_names(source.collect_schema().names(), where)
            return Table(source.lazy().collect(), where)
        if not hasattr(source, "reset_index") or not hasattr(source, "columns"):
            raise ValueError(f"{where} must be a path, or a pandas or polars frame, got {type(source).__name__}.")
        check_names([str(name) for name in source.columns], where)
        levels = [name for name in source.index.names if name is not None and name not in source.columns]
        return Table(pl.from_pandas(source.reset_index(levels) if levels else source), where)
