"""How the edges' ends match the nodes: which column holds the ids, and ends that are of another kind or absent."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.ids import comparable, id_frames, stacked
from dgl_gt_datasets.tables.names import count
from dgl_gt_datasets.tables.roles import Kind, Relation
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


def ends_of(kind: str, relations: Sequence[Relation]) -> list[tuple[Relation, str]]:
    """The columns that hold ids of this type of node, each with its edge table."""
    return [(each, end) for each in relations for end, name in zip(each.ends, each.types, strict=True) if name == kind]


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


def check_one_kind(relation: Relation) -> None:
    """Ask if the ends seem to be two kinds of node, each numbered by itself, whose numbers would merge them."""
    names, edges = relation.ends, relation.table
    if not _seem_two_kinds(*names):
        return
    sources, targets = (cells.text(column).drop_nulls().unique() for column in edges.read(names))
    if len(shared := sources.filter(sources.is_in(targets.implode())).sort()) and shared.str.contains(r"^\d+$").all():
        raise ValueError(
            f"in {edges.where}, is {shared[0]!r} of {names[0]!r} the same node as {shared[0]!r} of {names[1]!r}? The "
            f"columns share {count(len(shared), 'id')}. For two kinds of node, pass --bipartite (bipartite=True). "
            "For one kind, pass --no-bipartite (bipartite=False)."
        )


def check_graph_ids(ends: Sequence[tuple[Relation, str]], graph: str | None) -> None:
    """Refuse to make nodes from ends that do not say which graph they are in."""
    if graph and (lacking := [each.table.where for each, _ in ends if not each.graph]):
        raise ValueError(f"nodes cannot be added unless {lacking[0]} has the graph id column {graph!r} too.")


def with_ends(kind: Kind, relations: Sequence[Relation], notes: list[str]) -> Kind:
    """The type, with an otherwise empty row in its table for each end that it lacks. That adds to ``notes``."""
    if kind.table is None:
        return kind
    check_graph_ids(columns := ends_of(kind.name, relations), kind.graph)
    ends = stacked([id_frames(each.table, end, each.graph)[1] for each, end in columns])
    ends, known = comparable(ends.unique(maintain_order=True), id_frames(kind.table, kind.id, kind.graph)[1])
    if (absent := ends.join(known, on=known.columns, how="anti", maintain_order="left")).is_empty():
        return kind
    notes.append(f"Added {count(len(absent), 'node')} that only the edges name, such as {absent.item(0, 0)!r}.")
    absent.columns = [name for name in (kind.id, kind.graph) if name]
    return replace(kind, table=ExtendedTable(kind.table, absent))
