"""Node ids: what they are compared by, their canonical order and their keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from dgl_gt.memory import set_aside
from dgl_gt_datasets.arrays import text_keys
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.names import count
from dgl_gt_datasets.tables.table import Table

_SPREAD = 4  # integer ids span at most so many times their number to be looked up directly


def identities(column: pl.Series, table: Table) -> pl.Series:
    """What ids are compared by: their text. Integers stand for theirs, which is faster."""
    if column.dtype.is_float():
        exact = 2**53 if column.dtype == pl.Float64 else 2**24
        if len(rounded := column.filter(column.fill_nan(None).abs() >= exact)):
            raise ValueError(
                f"column {column.name!r} of {table.where} has {count(len(rounded), 'id')} too large for its "
                f"floating-point type, such as {rounded[0]!r}, so digits may be lost. Store ids as integers or text."
            )
    if column.dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32):
        column = column.cast(pl.Int64)
    ids = column if column.dtype.is_integer() else cells.text(column)
    if ids.has_nulls():
        raise ValueError(
            f"column {column.name!r} of {table.where} is empty in {count(ids.null_count(), 'row')}, such as "
            f"{table.row(ids.is_null().arg_true()[0])}. Fill in the ids, or remove those rows."
        )
    return ids


def id_frames(table: Table, id: str, graph: str | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The columns "id" and perhaps "graph", as written and as identities."""
    names = {"id": id} if graph is None else {"id": id, "graph": graph}
    frame = table.read(list(names.values()))
    written = {role: frame[name] for role, name in names.items()}
    index = {role: identities(column, table) for role, column in written.items()}
    return pl.DataFrame(written), pl.DataFrame(index)


def check_unique(index: pl.DataFrame, scoped: bool, table: Table) -> None:
    """Refuse a node table with no id, or a repeated one. With ``scoped``, an id need only be unique in its graph."""
    if index.is_empty():
        raise ValueError(f"{table.where} has no rows.")
    unique = index if scoped else index.select("id")
    if unique.n_unique() < len(index):
        repeated = unique.with_row_index("row").group_by(unique.columns, maintain_order=True).agg("row")
        repeated = repeated.filter(pl.col("row").list.len() > 1)
        first, second = (table.row(row).removeprefix("row ") for row in repeated["row"][0][:2])
        scope = ", or give the edge table the graph id column too" if index.width > unique.width else ""
        raise ValueError(
            f"{table.where} repeats {count(len(repeated), 'id')}, such as {repeated['id'][0]!r} in rows {first} and "
            f"{second}. Keep one row a node{scope}."
        )


def keys_of(ids: pl.Series) -> np.ndarray:
    """A hash of each id's UTF-8 text."""
    blocks = (ids.slice(start, 1 << 16).cast(pl.String).cast(pl.Binary) for start in range(0, len(ids) + 1, 1 << 16))
    return np.concatenate([text_keys(block.to_list()) for block in blocks])


@dataclass(frozen=True)
class Nodes:
    """The nodes in canonical order: by graph, type and id, each by the length of its text and then the text.

    So the ids 0 to N - 1 are in that order, whether they are stored as integers or as text.

    Attributes:
        written: each node's "id", and its "graph" in a graph-level set, as they were written.
        index: their identities.
        rows: the row of each node in the node tables, which lie end to end.
        positions: the node of each of those rows.
        owners: the prediction row of each node: its graph's index, or its own.
        starts: the first of those rows of each type, and then their number.
        dtypes: the type in which each type's ids were written.
    """

    written: pl.DataFrame
    index: pl.DataFrame
    rows: np.ndarray
    positions: np.ndarray
    owners: np.ndarray
    starts: np.ndarray
    dtypes: list[pl.DataType]

    @classmethod
    def arrange(cls, tables: Sequence[tuple[pl.DataFrame, pl.DataFrame]]) -> "Nodes":
        """Order the rows of each type's ``id_frames``."""
        written, index = (stacked(frames) for frames in zip(*tables, strict=True))
        sizes = [len(frame) for frame, _ in tables]
        texts = [pl.col(name).cast(pl.String) for name in ("graph", "id") if name in index.columns]
        keys = [key for text in texts for key in (text.str.len_bytes(), text)]
        if index["id"].dtype.is_integer() and not (index["id"] < 0).any():  # the same order, without making the text
            keys[-2:] = [pl.col("id")]
        if len(tables) > 1:
            keys.insert(2 * len(texts) - 2, pl.lit(pl.Series("type", np.repeat(np.arange(len(sizes)), sizes))))
        rows = index.select(pl.arg_sort_by(keys))[:, 0].to_numpy().astype(np.int64)
        positions = np.empty_like(rows)
        positions[rows] = np.arange(len(rows))
        index = index[rows]
        owners = index["graph"].rle_id().to_numpy() if "graph" in index.columns else np.arange(len(rows))
        starts, dtypes = np.cumsum([0, *sizes]), [frame["id"].dtype for frame, _ in tables]
        rows, positions, owners = (
            set_aside(torch.from_numpy(x)).numpy() for x in (rows, positions, owners.astype(np.int64))
        )
        return cls(written[rows], index, rows, positions, owners, starts, dtypes)

    @property
    def types(self) -> np.ndarray:
        """The index of each node's type."""
        return self.starts.searchsorted(self.rows, side="right") - 1

    def of_type(self, kind: int) -> np.ndarray:
        """The node of each row of a type's table."""
        return self.positions[self.starts[kind] : self.starts[kind + 1]]

    @property
    def ids(self) -> pl.Series:
        return self.written["id"]

    def row_ids(self, kinds: Sequence[int]) -> pl.Series:
        """The id of each prediction: a graph's, or a node's if it is of one of these types and else null."""
        if "graph" in self.index.columns:
            return self.written["graph"].gather(np.flatnonzero(np.diff(self.owners, prepend=-1)))
        if len(kinds) == len(self.dtypes):
            return self.ids
        ids = pl.select(pl.when(pl.Series(np.isin(self.types, kinds))).then(self.ids))[:, 0]
        return ids.cast(dtypes.pop()) if len(dtypes := {self.dtypes[kind] for kind in kinds}) == 1 else ids

    def table_order(self, kinds: Sequence[int]) -> np.ndarray:
        """The graphs, or the nodes of these types, in the order in which the tables first name them."""
        if "graph" not in self.index.columns:
            return np.concatenate([self.of_type(kind) for kind in kinds])
        return pl.Series(self.owners[self.positions]).unique(maintain_order=True).to_numpy(writable=True)

    def locate(self, ends: pl.DataFrame, kind: int) -> pl.Series:
        """The node of this type for each row of identities, or null."""
        known = self.index.select(ends.columns).with_row_index("node")
        known, ends = comparable(known if len(self.dtypes) == 1 else known.filter(self.types == kind), ends)
        if ends.columns == ["id"] and known["id"].dtype == pl.Int64 and len(ids := known["id"].to_numpy()):
            low, high = int(ids.min()), int(ids.max())
            if high - low < min(_SPREAD * len(ids), 2**31):  # a table to look them up in is far faster than a join
                nodes = pl.repeat(None, high - low + 1, dtype=pl.UInt32, eager=True).scatter(ids - low, known["node"])
                places = pl.when(pl.col("id").is_between(low, high)).then(
                    (pl.col("id") - low).cast(pl.UInt32, strict=False)
                )
                return nodes.gather(ends.select(places)[:, 0])
        return ends.join(known, on=ends.columns, how="left", maintain_order="left")["node"]


def comparable(*frames: pl.DataFrame) -> list[pl.DataFrame]:
    """The frames, with the columns whose types differ as text."""
    names = {name for frame in frames for name in frame.columns}
    differing = {name for name in names if len({frame[name].dtype for frame in frames if name in frame.columns}) > 1}
    return [frame.cast(dict.fromkeys(differing & set(frame.columns), pl.String)) for frame in frames]


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The frames end to end, with all their columns."""
    return pl.concat(comparable(*frames), how="diagonal")
