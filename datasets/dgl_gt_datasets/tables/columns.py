"""The tables' own cells, laid out by node, by graph or by stored edge."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from dgl_gt import Dataset
from dgl_gt.graph.build import pair_codes
from dgl_gt_datasets.tables import cells, targets
from dgl_gt_datasets.tables.ids import Nodes, stacked
from dgl_gt_datasets.tables.names import count, listing
from dgl_gt_datasets.tables.roles import Kind, Relation
from dgl_gt_datasets.tables.structure import Structure
from dgl_gt_datasets.tables.table import Table, reading


def joined_column(tables: Sequence[Table | None], names: Sequence[str | None], nodes: Nodes) -> pl.Series:
    """A row a node, from the named column of each type's table. It is null for the types that name none."""
    found = [table.read([name])[name] if table and name else None for table, name in zip(tables, names, strict=True)]
    first = next(column for column in found if column is not None)
    parts = [
        first.clear(size) if each is None else each
        for each, size in zip(found, np.diff(nodes.starts).tolist(), strict=True)
    ]
    return stacked([part.to_frame(first.name) for part in parts])[:, 0].gather(nodes.rows)


def per_graph(column: pl.Series, nodes: Nodes, strict: bool = True) -> pl.Series:
    """In a graph-level set, a row a graph: the value that its nodes give, which with ``strict`` must be one."""
    if "graph" not in nodes.index.columns:
        return column
    frame = pl.DataFrame({"graph": nodes.owners, "text": cells.text(column), "word": cells.words(column)})
    graphs = frame.with_row_index().group_by("graph", maintain_order=True)
    found = graphs.agg(
        words=pl.col("word").drop_nulls().unique(maintain_order=True),
        row=pl.col("index").sort_by(pl.col("word").is_null(), pl.col("text").is_null(), maintain_order=True).first(),
    )
    if strict and len(torn := found.filter(pl.col("words").list.len() > 1)):
        raise ValueError(
            f"column {column.name!r} differs within {count(len(torn), 'graph')}, such as "
            f"{nodes.row_ids(())[torn['graph'][0]]!r} with {listing(torn['words'][0].to_list())}. Give each graph one "
            "value, or drop `graph_id` to predict for nodes."
        )
    return column.gather(found["row"])


def cells_of_nodes(kinds: Sequence[Kind], nodes: Nodes, wanted: np.ndarray) -> pl.DataFrame:
    """Each of these nodes' id, and then the other cells of its row."""
    types, frames = nodes.types[wanted], []
    for index, kind in enumerate(kinds):
        own = wanted[types == index]
        rest = _other_cells(kind.table, [kind.id], nodes.rows[own] - nodes.starts[index])
        frames.append(pl.DataFrame([nodes.ids.gather(own).alias(kind.id), *rest]))
    return _in_order(frames, types)


def cells_of_edges(relations: Sequence[Relation], structure: Structure, wanted: np.ndarray) -> pl.DataFrame:
    """Each of these stored edges' ends as its row has them, and then that row's other cells."""
    owners, frames = np.empty(len(wanted), np.int64), []
    stored = [end.numpy() for end in structure.graph.edges()]
    for index, (relation, origins) in enumerate(zip(relations, structure.origins, strict=True)):
        owners[is_own := np.isin(wanted, origins.places)] = index
        ends, rest = np.stack([end[wanted[is_own]] for end in stored]), []
        if origins.rows is not None:
            rows = origins.rows[origins.places.searchsorted(wanted[is_own])]
            ends = np.where(rows < 0, ends[::-1], ends)
            rest = _other_cells(relation.table, relation.ends, np.maximum(rows, ~rows))
        ids = [structure.nodes.ids.gather(end).alias(name) for end, name in zip(ends, relation.ends, strict=True)]
        frames.append(pl.DataFrame([*ids, *rest]))
    return _in_order(frames, owners)


def _other_cells(table: Table | None, known: Sequence[str], rows: np.ndarray) -> list[pl.Series]:
    if table is None or not (len(rows) and (names := [name for name in table.names if name not in known])):
        return []
    with reading(table.where):
        return table.pick(names, rows).get_columns()


def _in_order(frames: list[pl.DataFrame], owners: np.ndarray) -> pl.DataFrame:
    """The rows of these frames, interleaved so that row ``i`` comes from the frame ``owners[i]``."""
    return stacked([frame for frame in frames if len(frame)] or frames[:1])[owners.argsort(kind="stable").argsort()]


def edge_split(data: Dataset, relations: Sequence[Relation], structure: Structure) -> tuple[Dataset, list[str]]:
    """Link data with the split that its edge tables spell, if any, and notes.

    A pair whose rows are in several parts goes to the last. The tables without a split column are for training.
    """
    if not (names := [relation.split for relation in relations if relation.split]):
        return data, []
    stored, frames = pair_codes(data.graph, directed=False).numpy(), []
    for relation, origins in zip(relations, structure.origins, strict=True):
        if relation.split and (listed := origins.listed) is not None:
            with reading(relation.table.where):
                parts = targets.split_parts(relation.table.read([relation.split])[relation.split])[listed.rows]
            back = replace(listed, source=listed.target, target=listed.source)
            codes = np.minimum(listed.codes, back.codes)
        else:
            codes, parts = stored[origins.places], np.zeros(len(origins.places), np.int8)
        frames.append(pl.DataFrame({"code": codes, "part": parts}))
    pairs = pl.concat(frames).group_by("code").agg(pl.max("part"), torn=pl.n_unique("part") > 1).sort("code")
    parts = pairs["part"].to_numpy()[pairs["code"].to_numpy().searchsorted(stored)]
    split, note = targets.split_of(np.where(data.labelled.numpy(), parts, -1), f"of the links from column {names[0]!r}")
    torn = [
        f"Put in the last of its parts: {count(int(n), 'pair')} with rows in several."
        for n in [pairs["torn"].sum()]
        if n
    ]
    return replace(data, splits=(split,)), [note, *torn]
