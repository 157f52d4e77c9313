"""Reading a node table and an edge table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import polars as pl
import torch

from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Level, Metric, Task
from dgl_gt.data.labels import encode_labels, spellings
from dgl_gt.tasks.metrics import default_metric
from dgl_gt_datasets.arrays import dataset_of
from dgl_gt_datasets.tables import cells, targets
from dgl_gt_datasets.tables.encoding import ClassValue
from dgl_gt_datasets.tables.ids import Nodes
from dgl_gt_datasets.tables.names import count, listing
from dgl_gt_datasets.tables.roles import Roles, assign_roles, several
from dgl_gt_datasets.tables.structure import read_graph
from dgl_gt_datasets.tables.table import Source, TextTable, open_table, reading
from dgl_gt_datasets.tables.tables import Tables


def read_tables(
    nodes: "Source | None" = None,
    edges: "Source | None" = None,
    *,
    label: str | Sequence[str] | None = None,
    id: str = "id",
    source: str = "source",
    target: str = "target",
    weight: str | None = None,
    split: str | None = None,
    graph_id: str | None = None,
    task: Task | None = None,
    metric: Metric | None = None,
    undirected: bool = False,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    unlabelled: Any = (),
    as_class: Any = (),
    decimal: str | None = None,
    features: bool = True,
    for_prediction: bool = False,
    conventions: Mapping[str, Mapping[str, Any]] | None = None,
) -> Tables:
    """Read CSV, TSV (either may be gzipped), Parquet (a file or a folder of parts), or pandas or polars frames.

    Args:
        nodes: a row a node. Without it, the nodes are the ids that the edges name.
        label, weight, split: by default the columns of those names, if there are any. Several labels make a
            multilabel or multi-target regression task.
        graph_id: the column that says which graph a node is in. Labels and splits then belong to graphs.
        undirected: store each edge both ways. Otherwise the graph is directed unless the table is symmetric.
        ignore: columns of either table to leave out. Every other column of the node table is a feature.
        categorical: features to read as categories, whatever they look like.
        unlabelled, as_class: label values that mean "no label", and those that are classes though they may seem not.
        decimal: "." or ",". By default the one that the numbers in use show.
        features: with False, no column is a feature.
        for_prediction: read for a trained model, as ``TableEncoding.read_options`` asks. The label and split
            columns may then be absent, only ``encode`` gives labels, and edges have weights only with ``weight``.
        conventions: how the training tables were read, as ``read_options`` holds it. Options come before it.
    """
    if edges is None:
        raise ValueError("an edge table is needed: pass `edges`, with the columns source and target.")
    if task is not None:
        check_choice("task", task, get_args(Task))
    check_choice("decimal mark", decimal or ".", (".", ","))
    table = None if nodes is None else open_table(nodes, "node", [id])
    edge_table = open_table(edges, "edge", [source, target])
    strict = not for_prediction
    asked = Roles(source, target, weight, graph_id, several(ignore), id, graph_id, several(label), split)
    roles, notes = assign_roles(table, edge_table, replace(asked, categorical=several(categorical)), strict)
    roles = roles if features else replace(roles, features=())
    with reading("the tables"):
        if isinstance(table, TextTable):
            notes += table.drop_repeated_headers()
        if isinstance(edge_table, TextTable):
            ids = table.read([roles.id])[roles.id] if table and roles.id else None
            notes += edge_table.drop_repeated_headers([roles.source, roles.target], ids)
        amounts = [name for name in (*roles.features, *roles.labels) if name not in roles.categorical]
        weights, found = [roles.weight] if roles.weight else [], {}
        for role, each, names in (("node", table, amounts), ("edge", edge_table, weights)):
            if each:
                each.settle_mark(names, decimal or (conventions or {}).get(role, {}).get("decimal"))
                found[role] = {"decimal": each.mark if each.mark in (".", ",") else None}
        graph, directed, order, graph_notes = read_graph(table, edge_table, roles, undirected)
        row_ids, columns = order.row_ids, []
        if table and (names := [*roles.labels, *filter(None, [roles.split])]):
            columns = [_per_prediction(column, order) for column in table.read(names)]
        mark = table.mark if table else None
        label_columns = [targets.label_column(each, mark).without(unlabelled) for each in columns[: len(roles.labels)]]
        labels = targets.unlabelled(len(row_ids), task)
        class_values: tuple[ClassValue, ...] = ()
        if label_columns and strict:
            labels = encode_labels(label_columns, task, spellings(as_class))
            class_values = targets.class_values(columns[0], labels)
            notes = [targets.summary(labels, inferred=not task), *labels.notes, *notes]
        splits = []
        if roles.split:
            parts, note = targets.read_split(columns[-1])
            splits, notes = [parts], [*notes, note] if strict else notes

    level: Level = "node" if graph_id is None else "graph"
    metric = metric or default_metric(labels.task, labels.values)
    skeleton = dataset_of(
        labels, "tables", graph, None, directed=directed, level=level, metric=metric, splits=tuple(splits)
    )
    options = {
        "id": roles.id or id,
        "source": roles.source,
        "target": roles.target,
        "label": list(roles.labels) or None,
        "weight": roles.weight,
        "split": roles.split,
        "graph_id": roles.graph or roles.edge_graph,
        "task": skeleton.task,
        "undirected": not directed,
        "ignore": list(roles.ignored),
        "unlabelled": spellings(unlabelled),
        "for_prediction": True,
        "conventions": found,
    }
    return Tables(
        skeleton,
        order.ids.alias(roles.id or id),
        row_ids.alias(roles.graph or roles.edge_graph or roles.id or id),
        torch.from_numpy(order.table_order()),
        notes + graph_notes,
        tuple(Path(each).expanduser().absolute() for each in (nodes, edges) if isinstance(each, str | os.PathLike)),
        table,
        roles,
        order,
        label_columns,
        class_values,
        options,
    )


def _per_prediction(column: pl.Series, nodes: Nodes) -> pl.Series:
    """A column in canonical order, with a row a graph in a graph-level set: the one value that its nodes give."""
    column = column.gather(nodes.rows)
    if "graph" not in nodes.index.columns:
        return column
    frame = pl.DataFrame({"graph": nodes.owners, "text": cells.text(column), "word": cells.words(column)})
    graphs = frame.with_row_index().group_by("graph", maintain_order=True)
    found = graphs.agg(
        words=pl.col("word").drop_nulls().unique(maintain_order=True),
        row=pl.col("index").sort_by(pl.col("word").is_null(), pl.col("text").is_null(), maintain_order=True).first(),
    )
    if len(torn := found.filter(pl.col("words").list.len() > 1)):
        raise ValueError(
            f"column {column.name!r} differs within {count(len(torn), 'graph')}, such as "
            f"{nodes.row_ids[torn['graph'][0]]!r} with {listing(torn['words'][0].to_list())}. Give each graph one "
            "value, or drop `graph_id` to predict for nodes."
        )
    return column.gather(found["row"])
