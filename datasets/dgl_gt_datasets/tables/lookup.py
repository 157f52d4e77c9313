"""From the ids that a user names to rows and nodes, and back, for tables and data sets alike."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from dgl_gt.data.labels import spelled
from dgl_gt.data.source import Source, skeleton_of
from dgl_gt_datasets.parts import on_host
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.delimited import as_utf8
from dgl_gt_datasets.tables.ids import identities
from dgl_gt_datasets.tables.layout import TextOptions
from dgl_gt_datasets.tables.names import count, is_named_after, listing
from dgl_gt_datasets.tables.opening import is_frame, open_table
from dgl_gt_datasets.tables.parquet import SUFFIXES
from dgl_gt_datasets.tables.roles import END_NAMES, ID_NAMES, find_ends
from dgl_gt_datasets.tables.table import Table, reading


def find_rows(source: Source, ids: Any) -> Tensor:
    """The nodes, or the graphs of a graph-level set, that have these ids, in the order given.

    Args:
        ids: a sequence, a file with an id a line, or a table or frame with an id column. ``TYPE:ID`` or a column
            ``type`` says which kind of node is meant.
    """
    known = _Known(source)
    with reading("the ids"):
        if isinstance(ids, str | os.PathLike) or is_frame(ids):
            table = _id_table(ids, known)
            name = next(filter(None, map(table.find, [known.column, *ID_NAMES])), table.names[0])
        else:
            table, name = Table(pl.DataFrame({"id": _texts(ids)}), "the list of ids"), "id"
        written = source.table_order.numpy()
        return torch.from_numpy(known.find(table, name, "type", None if known.types is None else known.types[written]))


def find_pairs(source: Source, pairs: Any) -> Tensor:
    """The nodes ``[P, 2]`` of a file, frame or sequence of pairs of ids, in its order. It is read as an edge table."""
    known, data = _Known(source), skeleton_of(source)
    with reading("the pairs"):
        if isinstance(pairs, str | os.PathLike) or is_frame(pairs):
            headers = [*getattr(source, "end_names", ()), *END_NAMES]
            table = open_table(pairs, "pair", headers, TextOptions(), known.ids)
            own = (each for names in headers if all(each := [table.find(name) or "" for name in names]))
            ends = next(own, None) or find_ends(table, None, None, ())
            table.drop_repeated_headers(ends, known.ids)
        elif all(np.ndim(pair) == 1 and len(pair) == 2 for pair in pairs):
            ends = ["source", "target"]
            columns = {end: _texts([pair[side] for pair in on_host(pairs)]) for side, end in enumerate(ends)}
            table = Table(pl.DataFrame(columns), "the list of pairs")
        else:
            raise ValueError("pairs must be a file, a data frame, or a sequence of (source, target).")
        found = []
        for end, role, nodes in zip(ends, ("source", "target"), data.graph.edges(), strict=True):
            usual = None if known.types is None else known.types[nodes.numpy()]
            if len(named := [index for index, name in enumerate(data.type_names) if is_named_after(end, name)]) == 1:
                usual = np.array(named)
            found.append(known.find(table, end, f"{role}_type", usual))
    return torch.from_numpy(np.stack(found, 1))


def id_columns(source: Source, rows: Tensor, name: str = "id") -> dict[str, pl.Series]:
    """The ids of these rows as a column ``name``, and their types if ids alone would not tell them apart."""
    data = skeleton_of(source)
    columns = {name: pl.Series(source.row_ids).gather(rows.numpy()).alias(name)}
    if data.node_types is None or data.level == "graph":
        return columns
    if columns[name].has_nulls():  # some are of a type that is not predicted
        columns[name] = _node_ids(source).gather(rows.numpy()).alias(name)
    if len(data.node_types[torch.cat([source.table_order, rows])].unique()) > 1:
        key = "type" if name == "id" else f"{name}_type"
        columns[key] = pl.Series(key, data.type_names).gather(data.node_types[rows].numpy())
    return columns


def node_names(source: Source, nodes: Tensor) -> pl.Series:
    """Each node's id as text: ``TYPE:ID`` in a graph with types. Nodes that have no ids give their indices."""
    data, ids = skeleton_of(source), _node_ids(source).gather(nodes.numpy())
    if data.node_types is None:
        return cells.text(ids)
    return (pl.Series(data.type_names).gather(data.node_types[nodes].numpy()) + ":" + cells.text(ids)).alias(ids.name)


def _node_ids(source: Source) -> pl.Series:
    data = skeleton_of(source)
    return pl.Series(getattr(source, "ids", range(data.graph.num_nodes()) if data.level == "graph" else source.row_ids))


def _texts(ids: Sequence[Any]) -> pl.Series:
    values = ids.tolist() if hasattr(ids, "tolist") else ids
    return pl.Series([each if isinstance(each, str) else spelled(each) for each in values], dtype=pl.String)


def _id_table(source: Any, known: "_Known") -> Table:
    """Lines that are all ids need no layout, whatever marks they hold. Anything else is read as a node table is."""
    if not is_frame(source) and (path := Path(source).expanduser()).is_file() and path.suffix.lower() not in SUFFIXES:
        where = f"the id file {path}"
        lines = cells.text(pl.Series("id", as_utf8(path, None, where).decode().splitlines(), pl.String)).drop_nulls()
        is_id = lines.is_in(known.ids.implode())
        if is_id.all() and not (len(lines) and lines[0] == known.column):
            return Table(lines.to_frame(), where)
    headers = [[name] for name in (known.column, *ID_NAMES)]
    return open_table(source, "id", headers, TextOptions(), known.ids)


class _Known:
    """The ids of a source's nodes, or of its graphs, as text, with their types."""

    def __init__(self, source: Source) -> None:
        data = skeleton_of(source)
        ids = pl.Series(source.row_ids) if data.level == "graph" else _node_ids(source)
        self.ids, self.column, self.type_names = cells.text(ids), ids.name or "id", pl.Series(data.type_names)
        self.types = None if data.node_types is None or data.level == "graph" else data.node_types.numpy()

    def find(self, table: Table, name: str, type_column: str, usual: np.ndarray | None) -> np.ndarray:
        """The row of each cell of a column. A bare id is looked up among the ``usual`` types, and then among all."""
        wanted = identities(table.read([name])[name], table).cast(pl.String)
        if wanted.is_empty():
            raise ValueError(f"{table.where} is empty. It needs at least one row.")
        rows = pl.DataFrame({"id": self.ids}).with_row_index("row")
        choices = [rows.unique("id", keep="first")]
        if self.types is not None and usual is not None:
            if column := table.find(type_column):
                wanted = (cells.text(table.read([column])[column]) + ":").fill_null("") + wanted
            full = rows.with_columns(id=self.type_names.gather(self.types) + ":" + self.ids)
            choices = [full, rows.filter(np.isin(self.types, usual)), rows]
        found = np.full(len(wanted), -1)
        for choice in choices:
            left = np.flatnonzero(found < 0)
            matches = pl.DataFrame({"id": wanted.gather(left), "place": left}).join(choice, on="id")
            if len(torn := matches.filter(pl.col("place").is_duplicated()).sort("place", "row")):
                assert self.types is not None
                first = torn.filter(pl.col("place") == torn["place"][0])
                meanings = self.type_names.gather(self.types[first["row"].to_numpy()]) + ":" + first["id"]
                raise ValueError(
                    f"in {table.where}, the id {first['id'][0]!r} may mean any of {listing(meanings.to_list())}. Write "
                    f"it that way, or add a column {type_column!r}."
                )
            found[matches["place"].to_numpy()] = matches["row"].to_numpy()
        if len(unknown := wanted.filter(found < 0).unique(maintain_order=True)):
            raise ValueError(
                f"{table.where} has {count(len(unknown), 'id')} that the data lacks: {listing(unknown.to_list(), 5)}. "
                f"Ids must match exactly; the data's are like {listing(self.ids.head(3).to_list())}."
            )
        return found
