"""The graph that an edge table describes, the same for any order of rows."""

import numpy as np
import polars as pl

from dgl_gt import DGLGraph
from dgl_gt.graph.build import make_graph
from dgl_gt.graph.merge import merge_edges
from dgl_gt_datasets.arrays import is_symmetric, symmetrised
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.ends import id_candidates
from dgl_gt_datasets.tables.ids import Nodes, comparable, identities, keys_of
from dgl_gt_datasets.tables.names import count
from dgl_gt_datasets.tables.roles import Roles
from dgl_gt_datasets.tables.table import Table


def read_graph(
    table: Table | None, edges: Table, roles: Roles, undirected: bool, drop_dangling: bool
) -> tuple[DGLGraph, bool, Nodes, list[str]]:
    """The graph with its distinct edges in ascending order, whether it is directed, its nodes, and notes."""
    sources, targets = (_id_columns(edges, end, roles.edge_graph) for end in (roles.source, roles.target))
    if table and roles.id:
        nodes = Nodes.arrange(*_id_columns(table, roles.id, roles.graph), roles.edge_graph is not None, table.where)
    else:
        written, index = (pl.concat(comparable(*pair)) for pair in zip(sources, targets, strict=True))
        written = written.with_columns(pl.col(pl.String).str.strip_chars())
        first = index.select(pl.struct(pl.all()).is_first_distinct())[:, 0]
        nodes = Nodes.arrange(written.filter(first), index.filter(first), True, edges.where)
        del written, index
    found = nodes.locate(sources[1]), nodes.locate(targets[1])
    kept, notes = (found[0].is_not_null() & found[1].is_not_null()).to_numpy(), _suspect_ids(nodes)
    if table and not kept.all():
        notes.append(_dangling(table, edges, found, (sources[1]["id"], targets[1]["id"]), drop_dangling))
    u, v = (end.fill_null(0).to_numpy() for end in found)
    if "graph" in nodes.index.columns and len(crossing := np.flatnonzero(kept & (nodes.owners[u] != nodes.owners[v]))):
        raise ValueError(
            f"{edges.where} has {count(len(crossing), 'edge')} between two graphs, such as "
            f"{_edge((sources[1]['id'], targets[1]['id']), int(crossing[0]))}. Correct the graph ids, or remove them."
        )
    del sources, targets, found
    weights = _weights(edges, roles.weight, notes) if roles.weight else None
    is_mutual = _undirected_rows(edges, roles.direction) & kept if roles.direction else kept[:0]
    mutual = np.flatnonzero(is_mutual)
    back_u, back_v, back_weights = v[mutual], u[mutual], None if weights is None else weights[mutual]
    u, v, weights = merge_edges(u[kept], v[kept], None if weights is None else weights[kept])
    if repeats := kept.sum() - len(u):
        notes.append(f"Merged {count(repeats, 'repeated edge')}{', keeping the largest weight' * bool(roles.weight)}.")
    if loops := (u == v).sum():
        notes.append(f"The models leave out {count(loops, 'loop')} (an edge from a node to itself).")
    if undirected:
        u, v, weights = symmetrised(u, v, weights)
    elif len(mutual):
        notes.append(f"Column {roles.direction!r} makes {count(len(mutual), 'edge')} undirected.")
        weights = None if weights is None or back_weights is None else np.concatenate([weights, back_weights])
        u, v, weights = merge_edges(np.concatenate([u, back_u]), np.concatenate([v, back_v]), weights)
    sizes = np.bincount(nodes.owners) if "graph" in nodes.index.columns else None
    graph = make_graph(u, v, len(nodes.rows), sizes=sizes, weights=weights, keys=keys_of(nodes.index["id"]))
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
            f"more, such as {column[int(bad[0])]!r} in row {bad[0] + 1:,}. Correct them, or `ignore` the column."
        )
    if empty := numbers.fill_nan(None).null_count():
        notes.append(f"Column {name!r} is empty for {count(empty, 'edge')}, whose weight is taken to be 1.")
    return weights


def _undirected_rows(edges: Table, name: str) -> np.ndarray:
    return cells.text(edges.read([name])[name]).str.to_lowercase().eq_missing("undirected").to_numpy()


def _edge(ids: tuple[pl.Series, pl.Series], row: int) -> str:
    return f"row {row + 1:,} ({ids[0][row]!r} -> {ids[1][row]!r})"


def _dangling(
    table: Table, edges: Table, found: tuple[pl.Series, pl.Series], ids: tuple[pl.Series, pl.Series], drop: bool
) -> str:
    """A note on the edges with an end that was not ``found``, if they are to be dropped, and otherwise an error."""
    lost = (found[0].is_null() | found[1].is_null()).arg_true()
    unknown = ids[0 if found[0][lost[0]] is None else 1][lost[0]]
    what = f"{count(len(lost), 'edge')} with an unknown id, such as {unknown!r} in {_edge(ids, lost[0])}"
    if drop:
        return f"Dropped {what}."
    matching = id_candidates(table, pl.concat([cells.text(each) for each in ids]))
    hint = (
        f"The column {matching[0]!r} of the node table has these ids: name it with `id`. Or set" if matching else "Set"
    )
    raise ValueError(
        f"{edges.where} has {what}. {hint} `dangling` to 'drop' those edges, or to 'add' their ends as nodes with "
        "empty cells. Ids must match exactly: 007 and 7.0 are not 7."
    )
