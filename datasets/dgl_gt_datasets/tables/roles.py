"""Which column of each table does what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.names import check_distinct, fold, listing, missing_column, readings, several
from dgl_gt_datasets.tables.table import Table

_ROW_NUMBER = re.compile(r"Unnamed: \d+|__index_level_\d+__|")  # what pandas and R call a column without a name
ID_NAMES = (":ID", "id", "_id", "node_id")
END_NAMES = (
    *(("source", "target"), (":START_ID", ":END_ID"), ("_start", "_end"), ("from", "to"), ("src", "dst")),
    *(("source", "destination"), ("src", "dest"), ("source_id", "target_id"), ("from_id", "to_id")),
    ("src_id", "dst_id"),
)


@dataclass(frozen=True)
class Roles:
    """Column names as the tables spell them. ``graph`` is the node table's graph id, ``edge_graph`` the edges'."""

    source: str
    target: str
    weight: str | None
    edge_graph: str | None
    ignored: tuple[str, ...]
    id: str | None = None
    graph: str | None = None
    labels: tuple[str, ...] = ()
    split: str | None = None
    features: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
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


def _is_display_name(nodes: Table, edges: Table, name: str) -> bool:
    """Whether a column is the Label of a Gephi export, which names each node and is no class."""
    if name != "Label" or not (nodes.names[:2] == ["Id", "Label"] or "Type" in edges.names):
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


def assign_roles(nodes: Table | None, edges: Table, asked: Roles, strict: bool) -> tuple[Roles, list[str]]:
    """The roles that were asked for as the tables spell them, with the defaults filled in, and notes.

    Without ``strict``, the columns that only training needs may be absent.
    """
    graph_id, weight, label, split = asked.graph, asked.weight, asked.labels, asked.split
    tables = [table for table in (nodes, edges) if table]
    ignored = {found for name in asked.ignored for table in tables if (found := table.find(name))}
    for name in asked.ignored if strict else ():
        if not any(table.find(name) for table in tables):
            raise missing_column(name, tables[0].names, tables[0].where, "Correct the `ignore` option.")

    def named(table: Table, names: str | Sequence[str] | None, option: str) -> list[str]:
        if strict:
            return [table.require(name, option) for name in several(names)]
        return [found for name in several(names) if (found := table.find(name)) and found not in ignored]

    def by_default(table: Table, name: str) -> list[str]:
        return [found for found in several(table.find(name)) if found not in ignored]

    source, target = asked.source, asked.target
    if weight:
        weight = edges.require(weight, "weight")
    elif strict:
        weight = next(iter(by_default(edges, "weight")), None)
    edge_graph = None if graph_id is None else edges.find(graph_id) if nodes else edges.require(graph_id, "graph_id")
    direction = None if "type" in map(fold, (*ignored, source, target)) else _direction_column(edges)
    used = [name for name in (source, target, weight, edge_graph, direction) if name]
    check_distinct(used, f"the choice of columns in {edges.where}")
    notes = [f"Edge weights come from column {weight!r}."] if weight and strict else []
    if unused := [name for name in edges.names if name not in {*used, *ignored} and not _ROW_NUMBER.fullmatch(name)]:
        notes.append(f"Not used from the edge table: {listing(unused)}.")
    roles = Roles(source, target, weight, edge_graph, tuple(sorted(ignored)), direction=direction)
    if nodes is None:
        if strict and (label or split or asked.categorical):
            raise ValueError("`label`, `split` and `categorical` name columns of the node table, but none was given.")
        return roles, notes

    id, graph = nodes.require(asked.id or "id", "id"), None if graph_id is None else nodes.require(graph_id, "graph_id")
    labels = named(nodes, label, "label") if label else by_default(nodes, "label")
    if not label and labels and _is_display_name(nodes, edges, labels[0]):
        notes += [
            "Column 'Label' is left out: it holds display names. If it is the class, name it in `label`."
        ] * strict
        ignored.add(labels.pop())
    if len(labels) < len(label):
        labels = []  # some of a model's targets are not enough to score it
    splits = named(nodes, split, "split") if split else by_default(nodes, "split")
    used = [id, *several(graph), *labels, *splits]
    check_distinct(used, f"the choice of columns in {nodes.where}")
    forced = named(nodes, asked.categorical, "categorical")
    features = []
    for name in nodes.names:
        if name in used or name in ignored:
            continue
        if reason := None if name in forced else _never_a_feature(name):
            notes += [f"Column {name!r} is left out: {reason}."] if strict else []
        else:
            features.append(name)
    return replace(
        roles,
        ignored=tuple(sorted(ignored - set(used))),
        id=id,
        graph=graph,
        labels=tuple(labels),
        split=splits[0] if splits else None,
        features=tuple(features),
        categorical=tuple(forced),
    ), notes


def _never_a_feature(name: str) -> str | None:
    if ":ignore" in readings(name):
        return "its header says so"
    if readings(name) & {"label", "labels", "split"}:
        return "a column of that name could give the labels away. Rename it to use it as a feature"
    if fold(name) == "graph_id":
        return "to predict a label for each graph, name it in `graph_id`"
    return "it has no name, like a saved row number" if _ROW_NUMBER.fullmatch(name) else None
