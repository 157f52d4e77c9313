"""Parquet files and folders, which stay on disk until columns are asked for."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from dgl_gt_datasets.tables.names import check_names, listing
from dgl_gt_datasets.tables.table import Table, reading

SUFFIXES = (".parquet", ".parq", ".pq")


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

    def only(self, names: Sequence[str]) -> Table:
        return self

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
        and path.suffix.lower() in (*SUFFIXES, "")
        and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise ValueError(f"{where} is a folder without Parquet files. Name a file, or a folder of Parquet parts.")
    return parts
