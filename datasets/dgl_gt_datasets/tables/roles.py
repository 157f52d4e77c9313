"""Which column of each table does what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dgl_gt_datasets.tables.names import check_distinct, fold, listing, missing_column
from dgl_gt_datasets.tables.table import Table

_ROW_NUMBER = re.compile(r"Unnamed: \d+|__index_level_\d+__|")  # what pandas and R call a column without a name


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


def several(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """No name, one or several."""
    return (names,) if isinstance(names, str) else tuple(names or ())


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

    source, target = edges.require(asked.source, "source"), edges.require(asked.target, "target")
    if weight:
        weight = edges.require(weight, "weight")
    elif strict:
        weight = next(iter(by_default(edges, "weight")), None)
    edge_graph = None if graph_id is None else edges.find(graph_id) if nodes else edges.require(graph_id, "graph_id")
    used = [name for name in (source, target, weight, edge_graph) if name]
    check_distinct(used, f"the choice of columns in {edges.where}")
    notes = [f"Edge weights come from column {weight!r}."] if weight and strict else []
    if unused := [name for name in edges.names if name not in {*used, *ignored} and not _ROW_NUMBER.fullmatch(name)]:
        notes.append(f"Not used from the edge table: {listing(unused)}.")
    roles = Roles(source, target, weight, edge_graph, tuple(sorted(ignored)))
    if nodes is None:
        if strict and (label or split or asked.categorical):
            raise ValueError("`label`, `split` and `categorical` name columns of the node table, but none was given.")
        return roles, notes

    id, graph = nodes.require(asked.id or "id", "id"), None if graph_id is None else nodes.require(graph_id, "graph_id")
    labels = named(nodes, label, "label") if label else by_default(nodes, "label")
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
    if fold(name) in ("label", "labels", "split"):
        return "a column of that name could give the labels away. Rename it to use it as a feature"
    if fold(name) == "graph_id":
        return "to predict a label for each graph, name it in `graph_id`"
    return "it has no name, like a saved row number" if _ROW_NUMBER.fullmatch(name) else None
