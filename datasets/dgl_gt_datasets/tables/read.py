"""Reading node tables and edge tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, Literal, get_args

import numpy as np
import torch

from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Metric, Split, Task
from dgl_gt.data.labels import spellings
from dgl_gt.tasks.metrics import default_metric
from dgl_gt_datasets.arrays import dataset_of
from dgl_gt_datasets.tables import targets
from dgl_gt_datasets.tables.columns import joined_column, per_graph
from dgl_gt_datasets.tables.ends import check_one_kind, with_ends
from dgl_gt_datasets.tables.ids import Nodes
from dgl_gt_datasets.tables.layout import text_options
from dgl_gt_datasets.tables.names import listing, several
from dgl_gt_datasets.tables.opening import Source, paths_of
from dgl_gt_datasets.tables.roles import Asked, Kind, Relation, assign_roles
from dgl_gt_datasets.tables.schema import key_of, name_tables, open_tables, two_kinds
from dgl_gt_datasets.tables.structure import read_graph
from dgl_gt_datasets.tables.table import reading
from dgl_gt_datasets.tables.tables import Tables
from dgl_gt_datasets.tables.times import all_times, cut_off, undated_notes


def read_tables(
    nodes: "Source | Mapping[str, Source] | None" = None,
    edges: "Source | Mapping[Any, Source | Sequence[Source]] | None" = None,
    *,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    split: str | None = None,
    graph_id: str | None = None,
    time: str | Sequence[str] | None = None,
    as_of: str | float | date | None = None,
    task: Task | Literal["links"] | None = None,
    metric: Metric | None = None,
    undirected: bool = False,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    edge_features: Sequence[str] | None = None,
    count_repeats: bool | None = None,
    unlabelled: Any = (),
    as_class: Any = (),
    dangling: Literal["error", "drop", "add"] = "error",
    bipartite: bool | Sequence[str] | None = None,
    separator: str | None = None,
    header: bool | None = None,
    node_columns: str | Sequence[str] = (),
    edge_columns: str | Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    features: bool = True,
    for_prediction: bool = False,
    scored_types: Sequence[str] = (),
    conventions: Mapping[str, Mapping[str, Any]] | None = None,
) -> Tables:
    """Read delimited text (it may be gzipped), Parquet (a file or a folder of parts), or pandas or polars frames.

    Args:
        nodes: a row a node. Without it, the nodes are the ids that the edges name. Or a dict of such tables by type.
        edges: a row an edge. With types, a dict by ``"SOURCE_TYPE:TARGET_TYPE"``, or with a relation's name between.
        id: by default the column named so, or else the only one that holds the edges' ids.
        source, target: by default the columns with these or like names, or else the first two.
        label, weight, split: by default the columns of those names, if there are any. Several labels make a
            multilabel or multi-target regression task.
        graph_id: the column that says which graph a node is in. Labels and splits then belong to graphs.
        time: the column of dates or numbers that says when each node or edge came to be, or several such names.
        as_of: leave out the nodes and edges that are later than this date or number.
        task: by default as the labels show. ``"links"`` predicts edges, and ``split`` is then a column of theirs.
        undirected: store each edge both ways. Otherwise the graph is directed unless the table is symmetric.
        ignore: columns of any table to leave out. Every other column is a feature of its nodes or edges.
        categorical: features to read as categories, whatever they look like.
        edge_features: the only columns of the edge tables that are features.
        count_repeats: whether rows with the same ends stay apart though they have no features. By default they do if
            they are too many to be accidents.
        unlabelled, as_class: label values that mean "no label", and those that are classes though they may seem not.
        dangling: for an edge whose end is not in the node table: an error, drop the edge, or add the node.
        bipartite: whether sources and targets are two types of node, or the names of those types.
        separator, header: of a text file whose header is not known by its names. " " is any run of spaces and tabs.
        node_columns, edge_columns: names for a text file's columns, as a list or joined by commas.
        encoding: of text files, by default UTF-8.
        decimal: "." or ",". By default the one that the numbers in use show.
        date_format: such as "%d/%m/%Y", for dates whose column does not settle it.
        features: with False, no column is a feature.
        for_prediction: read for a trained model, as ``TableEncoding.read_options`` asks. The label and split
            columns may then be absent, only ``encode`` gives labels, and edges have weights only with ``weight``.
        scored_types: the types of node to predict for; by default those that have labels.
        conventions: how the training tables were read, as ``read_options`` holds it. Options come before it.
    """
    if task is not None:
        check_choice("task", task, (*get_args(Task), "links"))
    check_choice("way to treat dangling edges", dangling, ("error", "drop", "add"))
    node_sources, edge_sources = name_tables(nodes, edges)
    text = {"separator": separator, "header": header, "encoding": encoding, "decimal": decimal}
    settled = {
        key_of(role, name): text_options((conventions or {}).get(key_of(role, name)), columns=columns, **text)
        for role, sources, columns in (("node", node_sources, node_columns), ("edge", edge_sources, edge_columns))
        for name in sources
    }
    if conventions and set(conventions) != set(settled):
        raise ValueError(
            f"the model was trained on the tables {listing(list(conventions))}, but these are "
            f"{listing(list(settled))}. Name the same types and relations, as in --nodes TYPE=FILE "
            "--edges SOURCE_TYPE:RELATION:TARGET_TYPE=FILE."
        )
    strict, links = not for_prediction, task == "links"
    asked = Asked(
        *(id, source, target, weight, graph_id, split),
        labels=several(label),
        times=several(time),
        ignored=several(ignore),
        categorical=several(categorical),
        edge_features=None if edge_features is None else several(edge_features),
        features=features,
        links=links,
        strict=strict,
    )

    with reading("the tables"):
        kinds, relations, notes = open_tables(node_sources, edge_sources, asked, settled)
        plain = relations[0] if "" in edge_sources else None
        if bipartite and not plain:
            raise ValueError("`bipartite` is for one edge table without types. These tables have their types already.")
        if plain and bipartite:
            kinds, relations = two_kinds(kinds[0], plain, () if bipartite is True else bipartite)
        elif plain and bipartite is None and strict:
            check_one_kind(plain)
        kinds, relations, ignored, role_notes = assign_roles(kinds, relations, asked)
        notes += role_notes
        _settle([*kinds, *relations], settled, date_format)
        if strict and not undirected and all(relation.table.says_undirected for relation in relations):
            undirected, notes = True, [*notes, "The edge table's comment says that the graph is undirected."]
        if as_of is not None:
            kinds, relations, cut_notes = cut_off(kinds, relations, as_of, ignored, settled)
            notes += cut_notes
        notes += undated_notes(relations) if strict else []
        if dangling == "add":
            kinds = [with_ends(kind, relations, notes) for kind in kinds]
        times = all_times([*kinds, *relations], settled)
        structure = read_graph(
            kinds,
            relations,
            times[len(kinds) :],
            undirected=undirected,
            drop_dangling=dangling == "drop",
            count_repeats=count_repeats if features and (strict or count_repeats) else False,
            notes=notes,
        )
        order, labelled = structure.nodes, [kind for kind in kinds if kind.labels]
        scored_types = list(scored_types) or [kind.name for kind in labelled if kind.name]
        scored = [index for index, kind in enumerate(kinds) if kind.name in scored_types] or list(range(len(kinds)))
        row_ids, tables = order.row_ids(scored), [kind.table for kind in kinds]
        raw = [
            per_graph(
                joined_column(tables, [kind.labels[place] if kind.labels else None for kind in kinds], order), order
            )
            for place in range(len(labelled[0].labels) if labelled else 0)
        ]
        mark = next((kind.table.mark for kind in labelled if kind.table), None)
        own_task = None if task == "links" else task
        labels, read, label_notes = targets.read_labels(raw, len(row_ids), mark, own_task, unlabelled, as_class, strict)
        splits = _node_split(kinds, order, scored, notes if strict else [])

    skeleton = dataset_of(
        labels,
        "tables",
        structure.graph,
        None,
        directed=structure.directed,
        level="node" if graph_id is None else "graph",
        metric=None if links else metric or default_metric(labels.task, labels.values),
        splits=splits,
        node_types=torch.from_numpy(order.types) if kinds[0].name else None,
        type_names=tuple(kind.name for kind in kinds if kind.name),
        node_times=_node_times(times[: len(kinds)], order),
        edge_times=None if structure.edge_times is None else torch.from_numpy(structure.edge_times),
    )
    with_table = next((kind for kind in labelled or kinds if kind.table), kinds[0])

    def first(role: str, among: Sequence[Kind | Relation]) -> str | None:
        return next(filter(None, (getattr(each, role) for each in among)), None)

    options = {
        **{"id": id, "source": source, "target": target},
        **(
            {"id": with_table.table and with_table.id, "source": plain.ends[0], "target": plain.ends[1]}
            if plain
            else {}
        ),
        "label": list(labelled[0].labels) if labelled else None,
        "weight": first("weight", relations),
        "split": first("split", kinds),
        "graph_id": first("graph", [*kinds, *relations]),
        "time": list(asked.times),
        "task": skeleton.task,
        "undirected": not structure.directed,
        "ignore": ignored,
        "edge_features": sorted({name for relation in relations for name in relation.features}),
        "count_repeats": structure.counted,
        "unlabelled": spellings(unlabelled),
        "for_prediction": True,
        "dangling": dangling,
        "bipartite": list(relations[0].types) if bipartite else False,
        "scored_types": scored_types,
        "conventions": settled,
    }
    relations = [
        replace(each, table=each.table.only([name for name in each.table.names if name not in each.ends]))
        for each in relations
    ]
    result = Tables(
        skeleton,
        row_ids.alias(first("graph", [*kinds, *relations]) or with_table.id),
        torch.from_numpy(order.table_order(scored)),
        label_notes + notes,
        paths_of([*node_sources.values(), *edge_sources.values()]),
        read,
        options,
        order.ids.alias(with_table.id),
        kinds,
        relations,
        structure,
        features,
    )
    if not links:
        return result
    result = result.for_links()
    return replace(result, skeleton=replace(result.skeleton, metric=metric or result.skeleton.metric))


def _settle(tables: Sequence[Kind | Relation], settled: dict[str, Any], date_format: str | None) -> None:
    """Give each table the form of its numbers and dates, and keep in ``settled`` what later tables must follow."""
    for roles in tables:
        if table := roles.table:
            own = roles.labels if isinstance(roles, Kind) else several(roles.weight)
            amounts = [name for name in (*roles.features, *own, *several(roles.time)) if name not in roles.categorical]
            table.settle_mark(amounts, settled[roles.key].get("decimal"))
            table.date_format = date_format
            settled[roles.key] |= table.conventions()


def _node_split(kinds: Sequence[Kind], nodes: Nodes, scored: list[int], notes: list[str]) -> tuple[Split, ...]:
    """The split of the nodes of the ``scored`` types, or of the graphs, if a column gives one."""
    names = [kind.split if index in scored or kind.graph else None for index, kind in enumerate(kinds)]
    if not any(names):
        return ()
    column = per_graph(joined_column([kind.table for kind in kinds], names, nodes), nodes)
    parts = targets.split_parts(column)
    if "graph" not in nodes.index.columns:
        parts = np.where(np.isin(nodes.types, scored), parts, -1)
    split, note = targets.split_of(parts, f"from column {column.name!r}")
    notes.append(note)
    return (split,)


def _node_times(times: Sequence[np.ndarray | None], nodes: Nodes) -> torch.Tensor | None:
    if all(each is None for each in times):
        return None
    filled = [
        np.full(size, np.nan) if each is None else each for each, size in zip(times, np.diff(nodes.starts), strict=True)
    ]
    return torch.from_numpy(np.concatenate(filled)[nodes.rows])
