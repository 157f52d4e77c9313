"""How the edges' ends match the nodes: which column holds the ids, and ends that are of another kind or absent."""

import re
from dataclasses import replace

import polars as pl

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.ids import comparable, identities
from dgl_gt_datasets.tables.names import count, fold
from dgl_gt_datasets.tables.roles import Roles
from dgl_gt_datasets.tables.table import ExtendedTable, Table

# Words that name an end's part in an edge, and words that name a kind of thing.
_PARTS = re.compile(
    r"\b(from|to|source|target|src|dst|dest|destination|origin|start|end|head|tail|left|right|first|second|other|"
    r"parent|child|friend|neighbou?r|contact|manager|sender|receiver|recipient|[a-z])\b"
)
_THINGS = re.compile(
    r"\b(item|product|movie|film|book|song|track|artist|merchant|shop|store|business|paper|article|post|page|tag|"
    r"device|course|game|drug|disease|order|group)s?\b"
)


def id_candidates(nodes: Table, ends: pl.Series) -> list[str]:
    """The columns, among the first few, that could be the ids of these ends: all distinct, and holding every end."""
    wanted = cells.text(ends.gather_every(1 + len(ends) // 1000)).drop_nulls()
    found = []
    for column in (nodes.read([name])[name] for name in nodes.names[:20]):
        is_plain = column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical)
        if is_plain and column.is_unique().all() and wanted.is_in(cells.text(column).implode()).all():
            found.append(column.name)
    return found


def _seem_two_kinds(source: str, target: str) -> bool:
    """Whether names such as user_id and item_id stand for two kinds of node, unlike follower_id and followee_id."""
    if all(spaces := [re.search(r"_ID\((.+)\)$", name) for name in (source, target)]):  # Neo4j's id spaces
        return len({space[1] for space in spaces if space}) > 1
    names = [" ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower() for name in (source, target)]
    stems = [re.sub(r" ?id$", "", name) for name in names]
    if not all(stems) or {word[:3] for word in stems[0].split()} & {word[:3] for word in stems[1].split()}:
        return False
    are_ids = all(name.endswith("id") for name in names)
    return not _PARTS.search(" ".join(stems)) and bool(are_ids or _THINGS.search(" ".join(stems)))


def check_one_kind(edges: Table, roles: Roles) -> None:
    """Ask if the ends seem to be two kinds of node, each numbered by itself, whose numbers would merge them."""
    names = roles.source, roles.target
    if not _seem_two_kinds(*names):
        return
    sources, targets = (cells.text(column).drop_nulls().unique() for column in edges.read(names))
    if len(shared := sources.filter(sources.is_in(targets.implode())).sort()) and shared.str.contains(r"^\d+$").all():
        raise ValueError(
            f"in {edges.where}, is {shared[0]!r} of {names[0]!r} the same node as {shared[0]!r} of {names[1]!r}? The "
            f"columns share {count(len(shared), 'id')}. For two kinds of node, pass --bipartite (bipartite=True). "
            "For one kind, pass --no-bipartite (bipartite=False)."
        )


def two_kinds(nodes: Table | None, edges: Table, roles: Roles) -> tuple[Table | None, Table]:
    """The tables with the ends kept apart, by ids such as ``item_id:7``.

    A node table holds the kind that is named like its id column, or else the sources, and those ids stay as they are.
    """
    apart = [roles.source, roles.target]
    if roles.id:
        apart.remove(roles.target if fold(roles.id) == fold(roles.target) else roles.source)
    frame = edges.read(edges.names)
    renamed = [(f"{fold(name)}:" + identities(frame[name], edges.where).cast(pl.String)).alias(name) for name in apart]
    edges = Table(frame.with_columns(renamed), edges.where, edges.mark)
    return nodes and with_ends(nodes, edges, replace(roles, source=apart[0], target=apart[0]))[0], edges


def with_ends(nodes: Table, edges: Table, roles: Roles) -> tuple[Table, list[str]]:
    """The node table with an otherwise empty row for each end that it lacks, and a note."""
    if roles.graph and not roles.edge_graph:
        raise ValueError(f"nodes cannot be added unless {edges.where} has the graph id column {roles.graph!r} too.")
    own = [name for name in (roles.id, roles.graph) if name]

    def read(table: Table, names: list[str | None]) -> pl.DataFrame:
        columns = table.read([name for name in names if name])
        return pl.DataFrame(
            [identities(column, table.where).alias(name) for column, name in zip(columns, own, strict=True)]
        )

    ends = pl.concat(comparable(*(read(edges, [end, roles.edge_graph]) for end in (roles.source, roles.target))))
    ends, known = comparable(ends.unique(maintain_order=True), read(nodes, [*own]))
    if (absent := ends.join(known, on=own, how="anti", maintain_order="left")).is_empty():
        return nodes, []
    note = f"Added {count(len(absent), 'node')} that only the edges name, such as {absent.item(0, 0)!r}."
    return ExtendedTable(nodes, absent), [note]
