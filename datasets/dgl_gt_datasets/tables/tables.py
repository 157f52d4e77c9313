"""A graph that was read from tables, before its features are encoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from dgl_gt.data.dataset import Dataset
from dgl_gt.data.labels import LabelColumn, amounts_of, classes_of
from dgl_gt_datasets.tables import targets
from dgl_gt_datasets.tables.encoding import ClassValue, ColumnEncoding, TableEncoding
from dgl_gt_datasets.tables.features import encode_columns, fit_columns
from dgl_gt_datasets.tables.ids import Nodes, keys_of
from dgl_gt_datasets.tables.names import count, listing
from dgl_gt_datasets.tables.roles import Roles
from dgl_gt_datasets.tables.table import Table, reading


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
    _labels: list[LabelColumn]
    _class_values: tuple[ClassValue, ...]
    _read_options: dict[str, Any]

    def __repr__(self) -> str:
        return f"Tables with the feature columns {listing(self._roles.features) or '(none)'}, on\n{self.skeleton!r}"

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
            classes = (
                data.labels.numpy()[owners] if data.has_classes and data.level != "link" else np.full(len(rows), -1)
            )
            with reading(self._table.where):
                columns, notes = fit_columns(self._table, self._roles.features, self._roles.categorical, rows, classes)
        return TableEncoding(
            columns, data.task, data.metric, data.class_names, self._class_values, self._read_options, tuple(notes)
        )

    def encode(self, encoding: TableEncoding | None, *, labels: bool = True) -> tuple[Dataset, list[str]]:
        """The skeleton with the encoding's features, task and classes, and notes on cells unlike those in training.

        With ``labels=False`` the result is unlabelled, so a class that the encoding does not know is no error.
        """
        if encoding is None:
            raise ValueError("the model was not trained on tables, so its features have no column names to match.")
        names = encoding.class_names
        if not (labels and self._labels):
            known = targets.unlabelled(len(self.row_ids), encoding.task, names)
        elif len(self._labels) != (expected := 1 if encoding.task in ("binary", "multiclass") else len(names)):
            raise ValueError(f"the model needs {count(expected, 'label column')}, got {listing(self._roles.labels)}.")
        elif encoding.task in ("binary", "multiclass"):
            known = classes_of(self._labels[0], names)
        else:
            known = amounts_of(self._in_order(names), encoding.task)
        data = (
            self.skeleton
            if self.skeleton.level == "link"
            else replace(
                self.skeleton,
                labels=known.values,
                task=encoding.task,
                num_classes=known.num_classes,
                class_names=names,
                metric=encoding.metric,
                graph_keys=torch.tensor(keys_of(self.row_ids)) if self.skeleton.level == "graph" else None,
            )
        )
        if not encoding.columns:
            return data, []
        if self._table is None:
            wanted = listing([column.name for column in encoding.columns])
            raise ValueError(f"the model was trained on node features, so it needs a node table with {wanted}.")
        with reading(self._table.where):
            features, notes = encode_columns(self._table, encoding.columns, self.ids, self._nodes.positions)
        return replace(data, features=torch.from_numpy(features)), notes

    def known_labels(self, encoding: TableEncoding) -> list[pl.Series]:
        """The cells of the encoding's label columns in ``table_order``, or nothing unless it has them all.

        They are not read as labels, so they may hold anything. A graph has the first that its nodes give.
        """
        table, names = self._table, encoding.read_options.get("label") or ["label"]
        if table is None or len(found := list(filter(None, map(table.find, names)))) < len(names):
            return []
        owners = pl.Series(" ".join(["row of", *found]), self._nodes.owners[self._nodes.positions])  # a name of its own
        with reading(table.where):
            by_row = table.read(found).group_by(owners, maintain_order=True)
            return by_row.agg(pl.all().drop_nulls().first()).get_columns()[1:]

    def usable_labels(self, encoding: TableEncoding) -> Dataset:
        """The skeleton with ``known_labels`` as the encoding's labels. A cell that is none of them is unlabelled."""
        data, order = self.encode(replace(encoding, columns=()), labels=False)[0], self.table_order.argsort().numpy()
        mark = self._table.mark if self._table else None
        if not (columns := [targets.label_column(each.gather(order), mark) for each in self.known_labels(encoding)]):
            return data
        columns = [each.without(encoding.read_options.get("unlabelled") or ()) for each in columns]
        if data.has_classes:
            return replace(data, labels=classes_of(columns[0], encoding.class_names, strict=False).values)
        values = torch.from_numpy(np.stack([each.numbers[each.codes] for each in columns], 1)).float()
        usable = values.isfinite() if data.task == "regression" else (values == 0) | (values == 1)
        return replace(data, labels=values.where(usable, torch.nan))

    def for_links(self) -> "Tables":
        """The same tables, for predicting their links."""
        return replace(
            self,
            skeleton=self.skeleton.for_links(),
            _labels=[],
            _read_options=self._read_options | {"task": "links", "label": None},
        )

    def in_memory(self) -> "Tables":
        """These tables with no tie to a file: features in Parquet are otherwise read when they are needed."""
        if (table := self._table) is None:
            return self
        return replace(self, _table=table.in_memory([*self._roles.features, *self._roles.labels]))

    def feature_texts(self) -> Iterator[str]:
        """Everything that the features depend on, as pieces of text to hash."""
        if self._table is not None:
            yield repr((self._roles.features, self._roles.categorical, self._table.mark))
            yield from filter(None, [self._table.date_format])
            for column in self._table.read(self._roles.features):
                yield str(column.dtype)
                for block in column.gather(self._nodes.rows).to_frame().iter_slices(1 << 16):
                    yield repr(block.to_series().to_list())

    def _in_order(self, names: Sequence[str]) -> list[LabelColumn]:
        """The label columns, matched by name if they have these names."""
        by_name = {column.name: column for column in self._labels}
        found = [self._table.find(name) for name in names] if self._table else []
        return [by_name[name] for name in found if name] if set(found) == set(by_name) else self._labels
