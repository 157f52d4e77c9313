"""The graph that an edge table describes, the same for any order of rows."""

import numpy as np
import polars as pl

from dgl_gt import DGLGraph
from dgl_gt.graph.build import make_graph
from dgl_gt.graph.merge import merge_edges
from dgl_gt_datasets.arrays import is_symmetric, symmetrised
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.ids import Nodes, comparable, identities, keys_of
from dgl_gt_datasets.tables.names import count
from dgl_gt_datasets.tables.roles import Roles
from dgl_gt_datasets.tables.table import Table


def read_graph(
    table: Table | None, edges: Table, roles: Roles, undirected: bool
) -> tuple[DGLGraph, bool, Nodes, list[str]]:
    """The graph with its distinct edges in ascending order, whether it is directed, its nodes, and notes."""
    sources, targets = (_id_columns(edges, end, roles.edge_graph) for end in (roles.source, roles.target))
    if table and roles.id:
        nodes = Nodes.arrange(*_id_columns(table, roles.id, roles.graph), roles.edge_graph is not None, table.where)
    else:
        written, index = (pl.concat(comparable(*pair)) for pair in zip(sources, targets, strict=True))
        first = index.select(pl.struct(pl.all()).is_first_distinct())[:, 0]
        nodes = Nodes.arrange(written.filter(first), index.filter(first), True, edges.where)
        del written, index
    u, v = _ends(nodes, sources[1], targets[1], edges.where)
    del sources, targets
    size, listed = len(nodes.rows), len(u)
    u, v, weights = merge_edges(u, v, _weights(edges, roles.weight) if roles.weight else None)
    notes = _suspect_ids(nodes)
    if listed > len(u):
        kept = "" if weights is None else ", keeping the largest weight"
        notes.append(f"Merged {count(listed - len(u), 'repeated edge')}{kept}.")
    if undirected:
        u, v, weights = symmetrised(u, v, weights)
    sizes = np.bincount(nodes.owners) if "graph" in nodes.index.columns else None
    graph = make_graph(u, v, size, sizes=sizes, weights=weights, keys=keys_of(nodes.index["id"]))
    if directed := not (undirected or is_symmetric(graph)):
        notes.append("The edges are not symmetric, so the graph is directed. Otherwise set `undirected`.")
    return graph, directed, nodes, notes


def _id_columns(table: Table, id: str, graph: str | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The columns "id" and perhaps "graph", as written and as identities."""
    names = {"id": id} if graph is None else {"id": id, "graph": graph}
    frame = table.read(list(names.values()))
    written = {role: frame[name] for role, name in names.items()}
    index = {role: identities(column, table.where) for role, column in written.items()}
    return pl.DataFrame(written), pl.DataFrame(index)


def _suspect_ids(nodes: Nodes) -> list[str]:
    """Notes on ids that are kept as they are, but that a spreadsheet or pandas may have made."""
    ids, notes = nodes.index["id"], []
    if ids.dtype != pl.String:
        return []
    whole = ids.str.extract(r"^(\d+)\.0$").drop_nulls()
    if len(twins := whole.filter(whole.is_in(ids.implode()))):
        notes.append(f"The ids {twins[0]!r} and '{twins[0]}.0' are two nodes ({count(len(twins), 'such pair')}).")
    if len(totals := ids.filter(ids.str.contains(r"(?i)^((grand|sub) ?)?(totals?|sum):?$"))):
        notes.append(f"The id {totals[0]!r} is a node. If its row holds totals, remove it.")
    return notes


def _weights(edges: Table, name: str) -> np.ndarray:
    column = edges.read([name])[name]
    weights = cells.numbers(column, edges.mark).cast(pl.Float32).to_numpy()
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(
            f"weight column {name!r} of {edges.where} has {count(len(bad), 'cell')} with no finite number of 0 or "
            f"more, such as {column[int(bad[0])]!r} in row {bad[0] + 1:,}. Correct them, or `ignore` the column."
        )
    return weights


def _ends(nodes: Nodes, sources: pl.DataFrame, targets: pl.DataFrame, where: str) -> tuple[np.ndarray, np.ndarray]:
    """The source and target node of each edge."""

    def edge(row: int) -> str:
        return f"row {row + 1:,} ({sources['id'][row]!r} -> {targets['id'][row]!r})"

    found = nodes.locate(sources), nodes.locate(targets)
    if len(lost := (found[0].is_null() | found[1].is_null()).arg_true()):
        unknown = (sources if found[0][lost[0]] is None else targets)["id"][lost[0]]
        raise ValueError(
            f"{where} has {count(len(lost), 'edge')} with an unknown id, such as {unknown!r} in {edge(lost[0])}. "
            "Add those nodes to the node table, or remove the edges. Ids must match exactly: 007 and 7.0 are not 7."
        )
    u, v = (end.to_numpy().astype(np.int64) for end in found)
    if "graph" in nodes.index.columns and len(crossing := np.flatnonzero(nodes.owners[u] != nodes.owners[v])):
        raise ValueError(
            f"{where} has {count(len(crossing), 'edge')} between two graphs, such as {edge(int(crossing[0]))}. "
            "Correct the graph ids, or remove the edges."
        )
    return u, v
