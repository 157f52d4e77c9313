"""Reading a node table and an edge table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import polars as pl
import torch

from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Level, Metric, Task
from dgl_gt.data.labels import encode_labels, spellings
from dgl_gt.tasks.metrics import default_metric
from dgl_gt_datasets.arrays import dataset_of
from dgl_gt_datasets.tables import cells, targets
from dgl_gt_datasets.tables.encoding import ClassValue
from dgl_gt_datasets.tables.ends import check_one_kind, id_candidates, two_kinds, with_ends
from dgl_gt_datasets.tables.ids import Nodes
from dgl_gt_datasets.tables.layout import TextOptions
from dgl_gt_datasets.tables.names import count, fold, listing, several
from dgl_gt_datasets.tables.opening import Source, open_table
from dgl_gt_datasets.tables.roles import END_NAMES, ID_NAMES, Roles, assign_roles, find_ends, find_id
from dgl_gt_datasets.tables.structure import read_graph
from dgl_gt_datasets.tables.table import Table, reading
from dgl_gt_datasets.tables.tables import Tables


def read_tables(
    nodes: "Source | None" = None,
    edges: "Source | None" = None,
    *,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    split: str | None = None,
    graph_id: str | None = None,
    task: Task | Literal["links"] | None = None,
    metric: Metric | None = None,
    undirected: bool = False,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    unlabelled: Any = (),
    as_class: Any = (),
    dangling: Literal["error", "drop", "add"] = "error",
    bipartite: bool | None = None,
    separator: str | None = None,
    header: bool | None = None,
    node_columns: str | Sequence[str] = (),
    edge_columns: str | Sequence[str] = (),
    encoding: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    features: bool = True,
    for_prediction: bool = False,
    conventions: Mapping[str, Mapping[str, Any]] | None = None,
) -> Tables:
    """Read delimited text (it may be gzipped), Parquet (a file or a folder of parts), or pandas or polars frames.

    Args:
        nodes: a row a node. Without it, the nodes are the ids that the edges name.
        id: by default the column named so, or else the only one that holds the edges' ids.
        source, target: by default the columns with these or like names, or else the first two.
        label, weight, split: by default the columns of those names, if there are any. Several labels make a
            multilabel or multi-target regression task.
        graph_id: the column that says which graph a node is in. Labels and splits then belong to graphs.
        undirected: store each edge both ways. Otherwise the graph is directed unless the table is symmetric.
        ignore: columns of either table to leave out. Every other column of the node table is a feature.
        categorical: features to read as categories, whatever they look like.
        unlabelled, as_class: label values that mean "no label", and those that are classes though they may seem not.
        dangling: for an edge whose end is not in the node table: an error, drop the edge, or add the node.
        bipartite: whether sources and targets are two kinds of node, each with ids of its own.
        separator, header: of a text file whose header is not known by its names. " " is any run of spaces and tabs.
        node_columns, edge_columns: names for a text file's columns, as a list or joined by commas.
        encoding: of text files, by default UTF-8.
        decimal: "." or ",". By default the one that the numbers in use show.
        date_format: such as "%d/%m/%Y", for dates whose column does not settle it.
        features: with False, no column is a feature.
        for_prediction: read for a trained model, as ``TableEncoding.read_options`` asks. The label and split
            columns may then be absent, only ``encode`` gives labels, and edges have weights only with ``weight``.
        conventions: how the training tables were read, as ``read_options`` holds it. Options come before it.
    """
    if edges is None:
        raise ValueError("an edge table is needed: pass `edges`, with a row for each edge.")
    if task is not None:
        check_choice("task", task, (*get_args(Task), "links"))
    if task == "links":
        given = {name: value for name, value in locals().items() if name not in ("task", "label", "split", "ignore")}
        return read_tables(**given, ignore=[*several(ignore), *several(label)]).for_links()
    check_choice("decimal mark", decimal or ".", (".", ","))
    check_choice("way to treat dangling edges", dangling, ("error", "drop", "add"))
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f"the separator must be one character such as ';', or 'tab' or 'space', got {separator!r}.")
    strict, settled = not for_prediction, {}
    for role, names in (("node", node_columns), ("edge", edge_columns)):
        columns = names.split(",") if isinstance(names, str) else list(names)
        given = {
            "separator": separator,
            "header": header,
            "columns": columns or None,
            "encoding": encoding,
            "decimal": decimal,
        }
        settled[role] = {**(conventions or {}).get(role, {}), **{k: v for k, v in given.items() if v is not None}}

    with reading("the tables"):
        taken = [*several(ignore), *several(weight), *several(graph_id)]
        table, edge_table, id, source, target, notes = _open(nodes, edges, id, source, target, taken, settled)
        asked = Roles(source, target, weight, graph_id, several(ignore), id, graph_id, several(label), split)
        roles, role_notes = assign_roles(table, edge_table, replace(asked, categorical=several(categorical)), strict)
        roles, notes = roles if features else replace(roles, features=()), notes + role_notes
        amounts = [name for name in (*roles.features, *roles.labels) if name not in roles.categorical]
        for role, each, numeric in (("node", table, amounts), ("edge", edge_table, several(roles.weight))):
            if each:
                each.settle_mark(numeric, settled[role].get("decimal"))
                each.date_format = date_format
                settled[role] |= {"decimal": each.mark} if each.mark in (".", ",") else {}
                settled[role] |= {} if each.has_header else {"header": False}
        if edge_table.says_undirected and strict and not undirected:
            undirected, notes = True, [*notes, "The edge table's comment says that the graph is undirected."]
        if bipartite:
            table, edge_table = two_kinds(table, edge_table, roles)
        elif bipartite is None and strict:
            check_one_kind(edge_table, roles)
        if table and dangling == "add":
            table, added = with_ends(table, edge_table, roles)
            notes += added
        graph, directed, order, graph_notes = read_graph(table, edge_table, roles, undirected, dangling == "drop")
        row_ids, targets_read = order.row_ids, []
        if table and (target_names := [*roles.labels, *several(roles.split)]):
            targets_read = [_per_prediction(column, order) for column in table.read(target_names)]
        mark = table.mark if table else None
        label_columns = [
            targets.label_column(each, mark).without(unlabelled) for each in targets_read[: len(roles.labels)]
        ]
        labels = targets.unlabelled(len(row_ids), task)
        class_values: tuple[ClassValue, ...] = ()
        if label_columns and strict:
            labels = encode_labels(label_columns, task, spellings(as_class))
            class_values = targets.class_values(targets_read[0], labels)
            notes = [targets.summary(labels, inferred=not task), *labels.notes, *notes]
        splits = []
        if roles.split:
            parts, note = targets.read_split(targets_read[-1])
            splits, notes = [parts], [*notes, note] if strict else notes

    level: Level = "node" if graph_id is None else "graph"
    metric = metric or default_metric(labels.task, labels.values)
    skeleton = dataset_of(
        labels, "tables", graph, None, directed=directed, level=level, metric=metric, splits=tuple(splits)
    )
    options = {
        "id": roles.id,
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
        "dangling": dangling,
        "bipartite": bool(bipartite),
        "conventions": settled,
    }
    return Tables(
        skeleton,
        order.ids.alias(roles.id or "id"),
        row_ids.alias(roles.graph or roles.edge_graph or roles.id or "id"),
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


def _open(
    nodes: "Source | None",
    edges: Source,
    id: str | None,
    source: str | None,
    target: str | None,
    taken: list[str],
    settled: dict[str, dict[str, Any]],
) -> tuple[Table | None, Table, str | None, str, str, list[str]]:
    """The tables, the columns of their ids and ends, and notes. Each table helps to tell what is what in the other."""
    options = {role: TextOptions(**{k: v for k, v in each.items() if k != "decimal"}) for role, each in settled.items()}
    table, ids, notes = None, None, []
    if nodes is not None:
        table = open_table(nodes, "node", [[name] for name in several(id) or ID_NAMES], options["node"])
        id = table.require(id, "id") if id else find_id(table)
        notes += [*table.notes, *table.drop_repeated_headers()]
        ids = cells.text(table.read([id])[id]) if id and isinstance(edges, str | os.PathLike) else None
    headers = [*((source or start, target or end) for start, end in END_NAMES), *END_NAMES]
    edge_table = open_table(edges, "edge", headers, options["edge"], ids)
    ends = find_ends(edge_table, source, target, taken)
    notes += [*edge_table.notes, *edge_table.drop_repeated_headers(ends, ids)]
    if not (source and target) and tuple(map(fold, ends)) != END_NAMES[0]:
        notes.append(f"Edges run from column {ends[0]!r} to {ends[1]!r}. Otherwise name `source` and `target`.")
    if table and not id:
        matching = id_candidates(table, pl.concat([cells.text(end) for end in edge_table.read(ends)]))
        id = matching[0] if len(matching) == 1 else table.require("id", "id")
        notes.append(f"The node ids come from column {id!r}, which alone holds the edges' ends.")
    return table, edge_table, id, *ends, notes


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
