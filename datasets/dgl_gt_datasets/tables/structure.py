"""The graph that the tables describe, the same for any order of rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dgl_gt import DGLGraph
from dgl_gt.graph.build import checked_ids, make_graph
from dgl_gt.memory import set_aside
from dgl_gt_datasets.arrays import is_mirrored
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.edges import Edges, kept_apart, merged, repeats_count
from dgl_gt_datasets.tables.ends import check_graph_ids, ends_of, id_candidates
from dgl_gt_datasets.tables.ids import Nodes, check_unique, id_frames, keys_of, stacked
from dgl_gt_datasets.tables.names import count
from dgl_gt_datasets.tables.roles import Kind, Relation
from dgl_gt_datasets.tables.table import Table


@dataclass(frozen=True)
class Origins:
    """Where the stored edges of one relation come from.

    Attributes:
        indices: theirs in the graph.
        rows: as ``Edges.rows``. None for a table that holds only its ends.
        size: the table's number of rows.
        listed: for a table with a split column, the edges as it lists them.
    """

    indices: np.ndarray | range
    rows: np.ndarray | None
    size: int
    listed: Edges | None

    @property
    def places(self) -> np.ndarray:
        """``indices`` as an array."""
        return np.arange(self.indices.start, self.indices.stop) if isinstance(self.indices, range) else self.indices

    @property
    def table_rows(self) -> np.ndarray:
        assert self.rows is not None
        return np.maximum(self.rows, ~self.rows)


@dataclass(frozen=True)
class Structure:
    """A graph, what its nodes and edges were read from, and whether repeated rows are counted."""

    graph: DGLGraph
    directed: bool
    nodes: Nodes
    origins: list[Origins]
    edge_times: np.ndarray | None
    counted: bool


def read_graph(
    kinds: Sequence[Kind],
    relations: Sequence[Relation],
    times: Sequence[np.ndarray | None],
    *,
    undirected: bool,
    drop_dangling: bool,
    count_repeats: bool | None,
    notes: list[str],
) -> Structure:
    """The graph of these tables, given each relation's ``times``. That adds to ``notes``."""
    nodes = Nodes.arrange([_ids(kind, kinds, relations) for kind in kinds])
    notes += _suspect_ids(nodes)
    listed, lengths = zip(
        *(_listed(*each, kinds, nodes, drop_dangling, notes) for each in zip(relations, times, strict=True)),
        strict=True,
    )
    counted = any(map(repeats_count, listed)) if count_repeats is None else count_repeats
    stored, symmetric = zip(
        *(_stored(*each, undirected, counted, notes) for each in zip(relations, listed, strict=True)), strict=True
    )
    edges, starts = _end_to_end(stored), np.cumsum([0, *map(len, stored)])
    places: np.ndarray | range = range(len(edges))
    if (has_graphs := "graph" in nodes.index.columns) and len(stored) > 1:
        order = nodes.owners[edges.source].argsort(kind="stable")
        edges, places = edges[order], order.argsort()
    if loops := (edges.source == edges.target).sum():
        notes.append(f"The models leave out {count(loops, 'loop')} (an edge from a node to itself).")
    if directed := not (undirected or all(symmetric)):
        notes.append("The edges are not symmetric, so the graph is directed. Otherwise set `undirected`.")
    ids = nodes.index["id"]
    if kinds[0].name:
        ids = pl.Series([kind.name for kind in kinds]).gather(nodes.types) + ":" + ids.cast(pl.String)
    sizes = np.bincount(nodes.owners) if has_graphs else None
    source, target = (set_aside(checked_ids(end, len(ids))) for end in (edges.source, edges.target))
    graph = make_graph(source, target, len(ids), sizes=sizes, weights=edges.weights, keys=keys_of(ids))
    origins = [
        Origins(
            places[start:stop], stored[index].rows, lengths[index], listed[index] if relations[index].split else None
        )
        for index, (start, stop) in enumerate(itertools.pairwise(starts))
    ]
    return Structure(graph, directed, nodes, origins, edges.times, counted)


def _ids(kind: Kind, kinds: Sequence[Kind], relations: Sequence[Relation]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ``id_frames`` of a type: from its table, or else from the edges, in the order in which they name them."""
    ends = ends_of(kind.name, relations)
    if kind.table:
        written, index = id_frames(kind.table, kind.id, kind.graph)
        check_unique(index, all(each.graph for each, _ in ends), kind.table)
        return written, index
    check_graph_ids(ends, next(filter(None, (each.graph for each in (*kinds, *relations))), None))
    written, index = map(stacked, zip(*(id_frames(each.table, end, each.graph) for each, end in ends), strict=True))
    if index.is_empty() and len(kinds) == 1:
        raise ValueError(f"{relations[0].table.where} has no rows.")
    first = index.select(pl.struct(pl.all()).is_first_distinct())[:, 0]
    return written.filter(first).with_columns(pl.col(pl.String).str.strip_chars()), index.filter(first)


def _listed(
    relation: Relation, times: np.ndarray | None, kinds: Sequence[Kind], nodes: Nodes, drop: bool, notes: list[str]
) -> tuple[Edges, int]:
    """An edge for each row whose ends are nodes, and the number of rows."""
    table, names = relation.table, [kind.name for kind in kinds]
    ends = [id_frames(table, end, relation.graph)[1] for end in relation.ends]
    found = [nodes.locate(end, names.index(name)) for end, name in zip(ends, relation.types, strict=True)]
    kept, ids = (found[0].is_not_null() & found[1].is_not_null()).to_numpy(), [end["id"] for end in ends]
    if not kept.all():
        notes.append(_dangling([kinds[names.index(name)] for name in relation.types], table, found, ids, drop))
    u, v = (end.fill_null(0).to_numpy() for end in found)
    if "graph" in nodes.index.columns and len(crossing := np.flatnonzero(kept & (nodes.owners[u] != nodes.owners[v]))):
        raise ValueError(
            f"{table.where} has {count(len(crossing), 'edge')} between two graphs, such as "
            f"{_edge(table, ids, int(crossing[0]))}. Correct the graph ids, or remove them."
        )
    weights = _weights(table, relation.weight, notes) if relation.weight else None
    edges = Edges(u, v, weights, times, np.arange(len(u)) if len(table.names) > 2 else None)
    return edges if kept.all() else edges[kept], len(kept)


def _stored(relation: Relation, listed: Edges, undirected: bool, counted: bool, notes: list[str]) -> tuple[Edges, bool]:
    """A relation's stored edges, and whether they are symmetric."""
    mutual, of = np.full(len(listed), undirected), f" of {relation.name}" * bool(relation.name)
    if relation.direction and not undirected:
        kinds = cells.text(relation.table.read([relation.direction])[relation.direction])
        if (mutual := kinds.str.to_lowercase().eq_missing("undirected").to_numpy()[listed.rows]).any():
            notes.append(f"Column {relation.direction!r} makes {count(mutual.sum(), 'edge')} undirected.")
    if not (counted or relation.features or relation.time):
        edges, repeats = merged(listed, mutual)
        largest = ", keeping the largest weight" * bool(relation.weight)
        notes += [
            f"Merged {count(repeats, 'repeated edge')}{of}{largest}. For their number to count, set `count_repeats`."
        ] * bool(repeats)
        return edges, undirected or is_mirrored(edges.source, edges.target, edges.weights)
    if repeats := int((np.diff(np.sort(listed.codes)) == 0).sum()):
        why = ", so that their number counts. To merge them, pass --no-count-repeats" * (
            not (relation.features or relation.time)
        )
        notes.append(f"Kept {count(repeats, 'repeated edge')}{of} apart{why}.")
    return kept_apart(replace(listed, contents=_contents(relation, listed)), mutual, counted)


def _contents(relation: Relation, listed: Edges) -> np.ndarray:
    """A hash of each edge's weight and feature cells."""
    if not (len(listed) and (names := [name for name in (relation.weight, *relation.features) if name])):
        return np.zeros(len(listed), np.uint64)
    as_text = pl.col(pl.Categorical, pl.Enum).cast(pl.String)
    blocks = (
        block.with_columns(as_text).drop(pl.selectors.object()) for block in relation.table.blocks(names, 1 << 18)
    )
    return pl.concat([block.with_columns(pl.lit(0).alias("")).hash_rows() for block in blocks]).to_numpy()[listed.rows]


def _end_to_end(parts: Sequence[Edges]) -> Edges:
    """The ends, weights and times of several relations. Where one has none, weights are 1 and times NaN."""
    if len(parts) == 1:
        return parts[0]

    def joined(name: str, gap: float) -> np.ndarray | None:
        found = [getattr(part, name) for part in parts]
        filled = [np.full(len(part), gap) if x is None else x for part, x in zip(parts, found, strict=True)]
        return None if all(x is None for x in found) else np.concatenate(filled)

    source, target = np.concatenate([(part.source, part.target) for part in parts], axis=1)
    return Edges(source, target, joined("weights", 1), joined("times", np.nan))


def _suspect_ids(nodes: Nodes) -> list[str]:
    """Notes on ids that are kept as they are, but that a spreadsheet or pandas may have made."""
    ids, notes = nodes.index["id"], []
    if ids.dtype != pl.String:
        return []
    whole = ids.str.extract(r"^(\d+)\.0$").drop_nulls()
    if len(twins := whole.filter(whole.is_in(ids.implode()))):
        notes.append(f"The ids {twins[0]!r} and '{twins[0]}.0' are two nodes ({count(len(twins), 'such pair')}).")
    if len(totals := ids.filter(ids.str.contains(r"(?i)^((grand|sub) ?)?(totals?|sum):?$|^-$"))):
        notes.append(f"The id {totals[0]!r} is a node. If its row holds totals or units, remove it.")
    return notes


def _weights(edges: Table, name: str, notes: list[str]) -> np.ndarray:
    """Each edge's weight, which is 1 where the cell is empty. That adds to ``notes``."""
    column = edges.read([name])[name]
    numbers = cells.numbers(column, edges.mark)
    weights = numbers.fill_nan(None).fill_null(1).cast(pl.Float32).to_numpy()
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)) | cells.unread(column, numbers).to_numpy())):
        raise ValueError(
            f"weight column {name!r} of {edges.where} has {count(len(bad), 'cell')} with no finite number of 0 or "
            f"more, such as {column[int(bad[0])]!r} in {edges.row(bad[0])}. Correct them, or `ignore` the column."
        )
    if empty := numbers.fill_nan(None).null_count():
        notes.append(f"Column {name!r} is empty for {count(empty, 'edge')}, whose weight is taken to be 1.")
    return weights


def _edge(table: Table, ids: Sequence[pl.Series], row: int) -> str:
    return f"{table.row(row)} ({ids[0][row]!r} -> {ids[1][row]!r})"


def _dangling(kinds: list[Kind], edges: Table, found: list[pl.Series], ids: list[pl.Series], drop: bool) -> str:
    """A note on the edges with an end that was not ``found``, if they are to be dropped, and otherwise an error."""
    lost = (found[0].is_null() | found[1].is_null()).arg_true()
    kind = kinds[side := 0 if found[0][lost[0]] is None else 1]
    what = f"{count(len(lost), 'edge')} with an unknown {kind.name + ' ' * bool(kind.name)}id"
    what += f", such as {ids[side][lost[0]]!r} in {_edge(edges, ids, lost[0])}"
    if drop:
        return f"Dropped {what}."
    ends = pl.concat([cells.text(each) for each, other in zip(ids, kinds, strict=True) if other is kind])
    matching = id_candidates(kind.table, ends) if kind.table else []
    hint = (
        f"The column {matching[0]!r} of the node table has these ids: name it with `id`. Or set" if matching else "Set"
    )
    raise ValueError(
        f"{edges.where} has {what}. {hint} `dangling` to 'drop' those edges, or to 'add' their ends as nodes with "
        "empty cells. Ids must match exactly: 007 and 7.0 are not 7."
    )
