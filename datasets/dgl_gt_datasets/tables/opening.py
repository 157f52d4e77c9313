"""Opening a table, wherever it lies: a text file, Parquet files or a data frame."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from dgl_gt_datasets.tables.delimited import TextTable
from dgl_gt_datasets.tables.layout import TextOptions
from dgl_gt_datasets.tables.names import check_names
from dgl_gt_datasets.tables.parquet import SUFFIXES, ParquetTable
from dgl_gt_datasets.tables.table import Table, reading

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | pd.DataFrame"
_TEXT = (".csv", ".tsv", ".txt", ".gz")


def is_frame(value: object) -> bool:
    """Whether this is a polars or pandas frame."""
    return isinstance(value, pl.DataFrame | pl.LazyFrame) or (
        hasattr(value, "reset_index") and hasattr(value, "columns")
    )


def paths_of(sources: Iterable[object]) -> tuple[Path, ...]:
    """The files and folders among these tables."""
    return tuple(Path(each).expanduser().absolute() for each in sources if isinstance(each, str | os.PathLike))


def open_table(
    source: Source, role: str, headers: Sequence[Sequence[str]], options: TextOptions, ids: pl.Series | None = None
) -> Table:
    """Open the ``role`` table, such as "node" or "edge". The other arguments are those of ``TextTable``."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir() and len(files := list(path.glob("[!._]*"))) == 1 and files[0].suffix.lower() in _TEXT:
            path = files[0]
        where = f"the {role} table {path}"
        with reading(where):
            if path.is_dir() or path.suffix.lower() in SUFFIXES:
                return ParquetTable(path, where)
            if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".arrow"):
                raise ValueError(f"{where} is a {path.suffix} file. Save it as CSV, TSV or Parquet.")
            return TextTable(path, role, headers, options, ids)
    where = f"the {role} table"
    with reading(where):
        if isinstance(source, pl.DataFrame | pl.LazyFrame):
            check_names(source.collect_schema().names(), where)
            return Table(source.lazy().collect(), where)
        if not is_frame(source):
            raise ValueError(f"{where} must be a path, or a pandas or polars frame, got {type(source).__name__}.")
        frame: Any = source
        check_names([str(name) for name in frame.columns], where)
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        return Table(pl.from_pandas(frame.reset_index(levels) if levels else frame), where)
