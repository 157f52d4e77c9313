"""Node ids: what they are compared by, their canonical order and their keys."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dgl_gt_datasets.arrays import text_keys
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.names import count


def identities(column: pl.Series, where: str) -> pl.Series:
    """What ids are compared by: their text. Integers stand for theirs, which is faster."""
    if column.dtype.is_float():
        exact = 2**53 if column.dtype == pl.Float64 else 2**24
        if len(rounded := column.filter(column.fill_nan(None).abs() >= exact)):
            raise ValueError(
                f"column {column.name!r} of {where} has {count(len(rounded), 'id')} too large for its floating-point "
                f"type, such as {rounded[0]!r}, so digits may be lost. Store ids as integers or text."
            )
    if column.dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32):
        column = column.cast(pl.Int64)
    ids = column if column.dtype.is_integer() else cells.text(column)
    if ids.has_nulls():
        raise ValueError(
            f"column {column.name!r} of {where} is empty in {count(ids.null_count(), 'row')}, such as row "
            f"{ids.is_null().arg_true()[0] + 1:,}. Fill in the ids, or remove those rows."
        )
    return ids


def keys_of(ids: pl.Series) -> np.ndarray:
    """A hash of each id's UTF-8 text."""
    blocks = (ids.slice(start, 1 << 16).cast(pl.String).cast(pl.Binary) for start in range(0, len(ids) + 1, 1 << 16))
    return np.concatenate([text_keys(block.to_list()) for block in blocks])


@dataclass(frozen=True)
class Nodes:
    """The nodes in canonical order: by graph and then id, each by the length of its text and then the text.

    So the ids 0 to N - 1 are in that order, whether they are stored as integers or as text.

    Attributes:
        written: each node's "id", and its "graph" in a graph-level set, as they were written.
        index: their identities.
        rows: the table row of each node.
        positions: the node of each table row.
        owners: the prediction row of each node: its graph's index, or its own.
    """

    written: pl.DataFrame
    index: pl.DataFrame
    rows: np.ndarray
    positions: np.ndarray
    owners: np.ndarray

    @classmethod
    def arrange(cls, written: pl.DataFrame, index: pl.DataFrame, scoped: bool, where: str) -> "Nodes":
        """Order the rows of a table. With ``scoped``, an id need only be unique within its graph."""
        if index.is_empty():
            raise ValueError(f"{where} has no rows.")
        unique = index if scoped else index.select("id")
        if unique.n_unique() < len(index):
            repeated = unique.with_row_index("row", 1).group_by(unique.columns, maintain_order=True).agg("row")
            repeated = repeated.filter(pl.col("row").list.len() > 1)
            first, second = repeated["row"][0][:2]
            scope = ", or give the edge table the graph id column too" if index.width > unique.width else ""
            raise ValueError(
                f"{where} repeats {count(len(repeated), 'id')}, such as {repeated['id'][0]!r} in rows {first:,} and "
                f"{second:,}. Keep one row a node{scope}."
            )
        texts = [pl.col(name).cast(pl.String) for name in ("graph", "id") if name in index.columns]
        order = pl.arg_sort_by([key for text in texts for key in (text.str.len_bytes(), text)])
        rows = index.select(order)[:, 0].to_numpy().astype(np.int64)
        positions = np.empty_like(rows)
        positions[rows] = np.arange(len(rows))
        index = index[rows]
        owners = index["graph"].rle_id().to_numpy() if "graph" in index.columns else np.arange(len(rows))
        return cls(written[rows], index, rows, positions, owners.astype(np.int64))

    @property
    def ids(self) -> pl.Series:
        return self.written["id"]

    @property
    def row_ids(self) -> pl.Series:
        """The id of each prediction: a node's or a graph's."""
        if "graph" not in self.index.columns:
            return self.ids
        return self.written["graph"].gather(np.flatnonzero(np.diff(self.owners, prepend=-1)))

    def table_order(self) -> np.ndarray:
        """The prediction rows, in the order in which the table first names them."""
        if "graph" not in self.index.columns:
            return self.positions.copy()
        return pl.Series(self.owners[self.positions]).unique(maintain_order=True).to_numpy(writable=True)

    def locate(self, ends: pl.DataFrame) -> pl.Series:
        """The node of each row of identities, or null."""
        known, ends = comparable(self.index.select(ends.columns), ends)
        return ends.join(known.with_row_index("node"), on=ends.columns, how="left", maintain_order="left")["node"]


def comparable(left: pl.DataFrame, right: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Both frames, with the columns whose types differ as text."""
    as_text = [pl.col(name).cast(pl.String) for name in left.columns if left[name].dtype != right[name].dtype]
    return left.with_columns(as_text), right.with_columns(as_text)
