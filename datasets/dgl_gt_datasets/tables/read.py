"""Reading a node table and an edge table."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import polars as pl
import torch
from torch import Tensor

from dgl_gt.choices import check_choice
from dgl_gt.dataset import Dataset, Level, Metric, Task
from dgl_gt_datasets.tables import cells, targets
from dgl_gt_datasets.tables.encoding import ClassValue, ColumnEncoding, TableEncoding
from dgl_gt_datasets.tables.features import encode_columns, fit_columns
from dgl_gt_datasets.tables.ids import Nodes
from dgl_gt_datasets.tables.names import count, listing
from dgl_gt_datasets.tables.roles import Roles, assign_roles
from dgl_gt_datasets.tables.structure import read_graph
from dgl_gt_datasets.tables.table import FrameTable, Source, Table, open_table, reading


@dataclass(frozen=True, eq=False, repr=False)
class Tables:
    """A graph read from tables, before its features are encoded. Nodes are in an order that only their ids decide.

    Attributes:
        skeleton: the graph, labels, task and split, with one constant feature.
        ids: each node's id, as it was written or typed.
        row_ids: the id of each prediction: ``ids``, or the graph ids of a graph-level set.
        table_order: ``predictions[table_order]`` is in the order of the node table.
        notes: what was inferred or left out, for the user.
        paths: the files and folders that were read.
    """

    skeleton: Dataset
    ids: pl.Series
    row_ids: pl.Series
    table_order: Tensor
    notes: list[str]
    paths: tuple[Path, ...]
    _table: Table | None
    _roles: Roles
    _nodes: Nodes
    _labels: list[pl.Series]
    _class_values: tuple[ClassValue, ...]
    _read_options: dict[str, Any]

    def fit(self, nodes: Tensor) -> TableEncoding:
        """Fit the encoding of the features on these nodes alone. In a graph-level set they are nodes too."""
        chosen = np.unique(nodes.cpu().numpy())
        if chosen.dtype.kind not in "iu" or not len(chosen) or chosen[0] < 0 or chosen[-1] >= len(self.ids):
            raise ValueError(f"fit needs some node indices in 0..{len(self.ids) - 1}, got {listing(chosen.tolist())}.")
        columns: tuple[ColumnEncoding, ...] = ()
        notes: list[str] = []
        data = self.skeleton
        if self._table and self._roles.features:
            rows, owners = self._nodes.rows[chosen], self._nodes.owners[chosen]
            classes = data.labels.numpy()[owners] if data.has_classes else np.full(len(rows), -1)
            with reading(self._table.where):
                columns, notes = fit_columns(self._table, self._roles.features, self._roles.categorical, rows, classes)
        return TableEncoding(
            columns, data.task, data.metric, data.class_names, self._class_values, self._read_options, tuple(notes)
        )

    def encode(self, encoding: TableEncoding, *, labels: bool = True) -> tuple[Dataset, list[str]]:
        """The skeleton with the encoding's features, task and classes, and notes on cells unlike those in training.

        With ``labels=False`` the result is unlabelled, so a class that the encoding does not know is no error.
        """
        mark, names = self._table.mark if self._table else None, encoding.class_names
        if not (labels and self._labels):
            known = targets.unlabelled(len(self.row_ids), encoding.task, names)
        elif len(self._labels) != (expected := 1 if encoding.task in ("binary", "multiclass") else len(names)):
            raise ValueError(f"the model needs {count(expected, 'label column')}, got {listing(self._roles.labels)}.")
        elif encoding.task in ("binary", "multiclass"):
            known = targets.classes(self._labels[0], names)
        else:
            known = targets.amounts(self._in_order(names), mark, encoding.task)
        data = replace(
            self.skeleton,
            labels=known.values,
            task=encoding.task,
            num_classes=known.num_classes,
            class_names=names,
            metric=encoding.metric,
        )
        if not encoding.columns:
            return data, []
        if self._table is None:
            wanted = listing([column.name for column in encoding.columns])
            raise ValueError(f"the model was trained on node features, so it needs a node table with {wanted}.")
        with reading(self._table.where):
            features, notes = encode_columns(self._table, encoding.columns, self.ids, self._nodes.positions)
        return replace(data, features=torch.from_numpy(features)), notes

    def in_memory(self) -> "Tables":
        """These tables with no tie to a file: features in Parquet are otherwise read when they are needed."""
        if (table := self._table) is None:
            return self
        columns = table.read([*self._roles.features, *self._roles.labels])
        return replace(self, _table=FrameTable(columns, table.where, table.mark))

    def feature_texts(self) -> Iterator[str]:
        """Everything that the features depend on, as pieces of text to hash."""
        if self._table is not None:
            yield repr((self._roles.features, self._roles.categorical, self._table.mark))
            for column in self._table.read(self._roles.features):
                yield str(column.dtype)
                for block in column.gather(self._nodes.rows).to_frame().iter_slices(1 << 16):
                    yield repr(block.to_series().to_list())

    def _in_order(self, names: Sequence[str]) -> list[pl.Series]:
        """The label columns, matched by name if they have these names."""
        by_name = {column.name: column for column in self._labels}
        found = [self._table.find(name) for name in names] if self._table else []
        return [by_name[name] for name in found if name] if set(found) == set(by_name) else self._labels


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
    features: bool = True,
    for_prediction: bool = False,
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
        features: with False, no column is a feature.
        for_prediction: read for a trained model, as ``TableEncoding.read_options`` asks. The label and split
            columns may then be absent or hold one class, and edges have weights only if ``weight`` is given.
    """
    if edges is None:
        raise ValueError("an edge table is needed: pass `edges`, with the columns source and target.")
    if task is not None:
        check_choice("task", task, get_args(Task))
    table = None if nodes is None else open_table(nodes, "node", [id])
    edge_table = open_table(edges, "edge", [source, target])
    strict = not for_prediction
    roles, notes = assign_roles(
        table,
        edge_table,
        id=id,
        source=source,
        target=target,
        label=label,
        weight=weight,
        split=split,
        graph_id=graph_id,
        ignore=ignore,
        categorical=categorical,
        strict=strict,
    )
    with reading("the tables"):
        graph, directed, order, graph_notes = read_graph(table, edge_table, roles, undirected)
        row_ids, columns = order.row_ids, []
        if table and (names := [*roles.labels, *filter(None, [roles.split])]):
            columns = [_per_prediction(column, order) for column in table.read(names)]
        label_columns = columns[: len(roles.labels)]
        labels = targets.unlabelled(len(row_ids), task)
        class_values: tuple[ClassValue, ...] = ()
        if table and label_columns:
            labels, class_values, label_notes = targets.read_labels(label_columns, table.mark, task, strict)
            notes = label_notes + notes
        splits = []
        if roles.split:
            parts, note = targets.read_split(columns[-1])
            splits, notes = [parts], [*notes, note] if strict else notes

    level: Level = "node" if graph_id is None else "graph"
    skeleton = labels.dataset("tables", graph, None, directed=directed, level=level, metric=metric, splits=splits)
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
        "for_prediction": True,
    }
    roles = roles if features else replace(roles, features=())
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
