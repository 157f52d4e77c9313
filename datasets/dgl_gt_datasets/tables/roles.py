"""Which column of each table does what."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.names import check_distinct, fold, listing, missing_column, readings, several
from dgl_gt_datasets.tables.table import Table

_ROW_NUMBER = re.compile(r"Unnamed: \d+|__index_level_\d+__|")  # what pandas and R call a column without a name
_ID_LIKE = re.compile(r"(?i:(^|[\W_])(e?id|[gu]uid|index|key|hash))$|[a-z]I[dD]$")
ID_NAMES = (":ID", "id", "_id", "node_id")
END_NAMES = (
    *(("source", "target"), (":START_ID", ":END_ID"), ("_start", "_end"), ("from", "to"), ("src", "dst")),
    *(("source", "destination"), ("src", "dest"), ("source_id", "target_id"), ("from_id", "to_id")),
    ("src_id", "dst_id"),
)


@dataclass(frozen=True)
class Asked:
    """The columns that the user has named, as ``read_tables`` describes them. Each may be in any table of its sort.

    Without ``strict``, the columns that only training needs may be absent.
    """

    id: str | None
    source: str | None
    target: str | None
    weight: str | None
    graph: str | None
    split: str | None
    labels: tuple[str, ...]
    times: tuple[str, ...]
    ignored: tuple[str, ...]
    categorical: tuple[str, ...]
    edge_features: tuple[str, ...] | None
    features: bool
    links: bool
    strict: bool


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What the columns of one table do, as it spells them.

    Attributes:
        name: the type of node or the relation, or "" where there is only one.
        key: its entry in ``conventions``.
        dated: the column by which ``as_of`` cuts it: ``time``, or else its one dated column.
    """

    name: str
    key: str
    graph: str | None = None
    split: str | None = None
    time: str | None = None
    dated: str | None = None
    features: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Kind(Roles):
    """A type of node. Without a table, its nodes are the ids that edges name."""

    table: Table | None = None
    id: str = "id"
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Relation(Roles):
    """An edge table, with the columns of its ``ends`` and their ``types``."""

    table: Table
    ends: tuple[str, str]
    types: tuple[str, str]
    weight: str | None = None
    direction: str | None = None


def find_id(nodes: Table) -> str | None:
    """The node table's id column, going by its name. Without a header it is the first."""
    found = next(filter(None, map(nodes.find, ID_NAMES)), None)
    return found or (None if nodes.has_header else nodes.names[0])


def find_ends(edges: Table, source: str | None, target: str | None, taken: Sequence[str]) -> tuple[str, str]:
    """The columns of the ends: as named, by their usual names, or else the first two that are not ``taken``."""
    for names in END_NAMES:
        found = edges.find(source or names[0]), edges.find(target or names[1])
        if found[0] and found[1]:
            return found[0], found[1]
    other = {fold(name) for name in (*taken, "weight", *(("id", "edge_id", "index") * (len(edges.names) > 2)))}
    first = [name for name in edges.names if not readings(name) & other and not _ROW_NUMBER.fullmatch(name)][:2]
    if len(first) == 2 and not (source or target):
        is_reversed = any(fold(first[0]) == end or fold(first[1]) == start for start, end in END_NAMES)
        are_values = any(_holds_values(column.head(100)) for column in edges.read(first))
        if not (is_reversed or are_values):
            return first[0], first[1]
    return edges.require(source or "source", "source"), edges.require(target or "target", "target")


def _holds_values(column: pl.Series) -> bool:
    """Whether a column is mostly amounts or dates, which are no ids."""
    return 2 * cells.text(column).str.contains(r"^-?\d+\.\d*[1-9]\d*$|^\d{4}-\d\d-\d\d").sum() > len(column)


def _is_display_name(nodes: Table, edges: Sequence[Table], name: str) -> bool:
    """Whether a column is the Label of a Gephi export, which names each node and is no class."""
    if name != "Label" or not (nodes.names[:2] == ["Id", "Label"] or any("Type" in each.names for each in edges)):
        return False
    values = cells.text(nodes.read([name])[name]).drop_nulls()
    is_amount = values.str.contains(r"^-?\d*[.,]\d+$").any()
    return values.n_unique() >= 0.8 * len(values) and not is_amount


def _direction_column(edges: Table) -> str | None:
    """Gephi's column that says of each edge whether it is directed."""
    for name in (name for name in edges.names if fold(name) == "type"):
        column = edges.read([name])[name]
        kinds = set(cells.text(column.unique()).str.to_lowercase()) - {None} if column.dtype == pl.String else set()
        if kinds and kinds <= {"directed", "undirected"}:
            return name
    return None


def assign_roles(
    kinds: Sequence[Kind], relations: Sequence[Relation], asked: Asked
) -> tuple[list[Kind], list[Relation], list[str], list[str]]:
    """Each table's roles with the defaults filled in, the columns that are ignored, and notes."""
    nodes, edges = [kind.table for kind in kinds if kind.table], [relation.table for relation in relations]
    if asked.strict and not (nodes or asked.links) and (asked.labels or asked.split):
        raise ValueError("`label` and `split` name columns of the node table, but none was given.")
    needed = [("weight", several(asked.weight), edges), ("time", asked.times, edges + nodes)]
    if asked.strict:
        needed += [
            ("ignore", asked.ignored, nodes + edges),
            ("categorical", asked.categorical, nodes + edges),
            ("edge_features", asked.edge_features or (), edges),
            ("label", asked.labels, nodes + edges * asked.links),
            ("split", several(asked.split), edges if asked.links else nodes),
        ]
    for option, names, tables in needed:
        for name in names:
            require_in(tables, name, option)
    if asked.links:
        asked = replace(asked, labels=(), ignored=asked.ignored + asked.labels)
    notes: list[str] = []
    kinds = [_node_roles(kind, kind.table, edges, asked, notes) if kind.table else kind for kind in kinds]
    relations = [_edge_roles(relation, asked, bool(nodes), notes) for relation in relations]
    if asked.strict and asked.labels and not any(kind.labels for kind in kinds):
        raise ValueError(f"no node table has all of the label columns {listing(asked.labels)}. Put them in one.")
    ignored = {name for table in nodes + edges for name in _found(table, asked.ignored)}
    ignored -= {name for kind in kinds for name in (kind.id, kind.graph, kind.split, *kind.labels)}
    return kinds, relations, sorted(ignored), notes if asked.strict else []


def require_in(tables: Sequence[Table], name: str, option: str) -> None:
    """Refuse a column that none of these tables has."""
    if len(tables) == 1:
        tables[0].require(name, option)
    elif not any(table.find(name) for table in tables):
        present = list(dict.fromkeys(each for table in tables for each in table.names))
        raise missing_column(name, present, "the set of tables", f"Correct the `{option}` option.")


def _found(table: Table, names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(table.find, names))))


def _chosen(table: Table, names: Sequence[str], default: str, asked: Asked) -> list[str]:
    """The named columns if it has them all, or else the default one. In training a name outweighs ``ignore``."""
    ignored = [] if names and asked.strict else _found(table, asked.ignored)
    found = [name for name in map(table.find, names or [default]) if name and name not in ignored]
    return found if len(found) >= len(names) else []


def _time(table: Table, asked: Asked) -> str | None:
    if len(found := _found(table, asked.times)) > 1:
        raise ValueError(f"{table.where} has the time columns {listing(found)}, but a row has one time. Name one.")
    return found[0] if found else None


def _features(
    roles: Roles,
    table: Table,
    used: Sequence[str],
    asked: Asked,
    why_not: Callable[[str], str | None],
    notes: list[str],
) -> dict[str, Any]:
    """The fields ``features`` and ``categorical``: the columns that have no other role, and no reason against them."""
    check_distinct(used, f"the choice of columns in {table.where}")
    forced, skipped, features = _found(table, asked.categorical), {*used, *_found(table, asked.ignored)}, []
    for name in (name for name in table.names if asked.features and name not in skipped):
        if reason := None if name in forced else why_not(name):
            notes.append(f"{column_title(name, roles)} is left out: {reason}.")
        else:
            features.append(name)
    return {"features": tuple(features), "categorical": tuple(forced)}


def column_title(name: str, roles: Roles) -> str:
    """What a note calls a column."""
    return f"{'Edge column' if isinstance(roles, Relation) else 'Column'} {name!r}" + f" of {roles.name}" * bool(
        roles.name
    )


def _node_roles(kind: Kind, table: Table, edges: Sequence[Table], asked: Asked, notes: list[str]) -> Kind:
    graph = asked.graph and table.require(asked.graph, "graph_id")
    labels = [] if asked.links else _chosen(table, asked.labels, "label", asked)
    if not asked.labels and labels and _is_display_name(table, edges, labels[0]):
        notes.append("Column 'Label' is left out: it holds display names. If it is the class, name it in `label`.")
        asked = replace(asked, ignored=(*asked.ignored, labels.pop()))
    splits, time = [] if asked.links else _chosen(table, several(asked.split), "split", asked), _time(table, asked)
    used = [kind.id, *several(graph), *labels, *splits, *several(time)]
    features = _features(kind, table, used, asked, _never_a_feature, notes)
    return replace(kind, graph=graph, labels=tuple(labels), split=next(iter(splits), None), time=time, **features)


def _edge_roles(relation: Relation, asked: Asked, has_nodes: bool, notes: list[str]) -> Relation:
    table, ignored = relation.table, _found(relation.table, asked.ignored)
    weight = table.find(asked.weight) if asked.weight else None
    if asked.strict and not asked.weight:
        weight = next(iter(_chosen(table, (), "weight", asked)), None)
    notes += [f"Edge weights come from column {weight!r}."] if weight else []
    graph = asked.graph and (table.find(asked.graph) if has_nodes else table.require(asked.graph, "graph_id"))
    direction = None if "type" in map(fold, (*ignored, *relation.ends)) else _direction_column(table)
    split = next(iter(_chosen(table, several(asked.split) * asked.links, "split", asked)), None)
    split, time = None if split in relation.ends else split, _time(table, asked)
    used = [name for name in (*relation.ends, weight, graph, direction, split, time) if name]
    labels = _found(table, asked.labels)

    def why_not(name: str) -> str | None:
        if name in labels:
            return "it is named like the label, and could give it away. Rename it to use it as a feature"
        return "it is an id" if _is_edge_id(table, name) else _never_a_feature(name)

    if asked.edge_features is None and asked.strict:
        features = _features(relation, table, used, asked, why_not, notes)
    else:
        features = _features(relation, table, used, replace(asked, features=False), why_not, notes)
        named = _found(table, asked.edge_features or ()) * asked.features
        features["features"] = tuple(name for name in table.names if name in named and name not in used)
    return replace(relation, weight=weight, graph=graph, direction=direction, split=split, time=time, **features)


def _is_edge_id(table: Table, name: str) -> bool:
    """Whether a column numbers the edges. As a feature it would make the two ways of one edge differ."""
    if not (_ID_LIKE.search(name) or ":id" in readings(name)):
        return False
    column = table.read([name])[name]
    return not column.dtype.is_nested() and column.n_unique() == len(column)


def _never_a_feature(name: str) -> str | None:
    if ":ignore" in readings(name):
        return "its header says so"
    if readings(name) & {"label", "labels", "split"}:
        return "a column of that name could give the labels away. Rename it to use it as a feature"
    if fold(name) == "graph_id":
        return "to predict a label for each graph, name it in `graph_id`"
    return "it has no name, like a saved row number" if _ROW_NUMBER.fullmatch(name) else None
