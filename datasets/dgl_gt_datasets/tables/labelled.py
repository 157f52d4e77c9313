"""What every source that is read from tables does with its label columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from dgl_gt.data.dataset import Dataset
from dgl_gt.data.labels import amounts_of, classes_of
from dgl_gt_datasets.tables import targets
from dgl_gt_datasets.tables.encoding import ColumnEncoding, TableEncoding
from dgl_gt_datasets.tables.ids import keys_of
from dgl_gt_datasets.tables.names import count, fold, listing, readings


@dataclass(frozen=True, eq=False, repr=False)
class LabelledSource(ABC):
    """Data from tables, whose labels can be read again as a trained model's.

    Attributes:
        skeleton: the graph, labels, task and split, without the features that have to be fitted.
        row_ids: the id of each node, or of each graph in a graph-level set. Null for types that are not predicted.
        table_order: ``predictions[table_order]`` is in the order of the user's table, and has only the types of node
            that are predicted.
        notes: what was inferred or left out, for the user.
        paths: the files and folders that were read.
    """

    skeleton: Dataset
    row_ids: pl.Series
    table_order: Tensor
    notes: list[str]
    paths: tuple[Path, ...]
    _targets: targets.Targets
    _read_options: dict[str, Any]

    @abstractmethod
    def _label_cells(self, names: Sequence[str]) -> tuple[list[pl.Series], str | None]:
        """These columns with a row a prediction, or none unless it has them all; and their decimal mark."""

    def _encoding(
        self, columns: Sequence[ColumnEncoding], edges: Sequence[ColumnEncoding], notes: list[str]
    ) -> TableEncoding:
        data = self.skeleton
        task = data.task, data.metric, data.class_names, self._targets.class_values
        return TableEncoding(tuple(columns), *task, self._read_options, tuple(notes), tuple(edges))

    def _labelled(self, encoding: TableEncoding, labels: bool) -> Dataset:
        """The skeleton with the encoding's task and classes, and with ``labels`` or none."""
        if self.skeleton.level == "link":
            return self.skeleton
        names, columns = encoding.class_names, self._targets.columns
        has_classes = encoding.task in ("binary", "multiclass")
        if not (labels and columns):
            known = targets.unlabelled(len(self.row_ids), encoding.task, names)
        elif len(columns) != (expected := 1 if has_classes else len(names)):
            given = listing([column.name for column in columns])
            raise ValueError(f"the model needs {count(expected, 'label column')}, got {given}.")
        elif has_classes:
            known = classes_of(columns[0], names)
        else:
            matched = [column for name in names for column in columns if fold(name) in readings(column.name)]
            known = amounts_of(matched if len(set(matched)) == len(matched) == len(columns) else columns, encoding.task)
        return replace(
            self.skeleton,
            labels=known.values,
            task=encoding.task,
            num_classes=known.num_classes,
            class_names=names,
            metric=encoding.metric,
            graph_keys=torch.tensor(keys_of(self.row_ids)) if self.skeleton.level == "graph" else None,
        )

    def _raw_labels(self, encoding: TableEncoding | None) -> tuple[list[pl.Series], str | None]:
        if encoding is None or self.skeleton.level == "link":
            return [], None
        return self._label_cells(encoding.read_options.get("label") or ["label"])

    def known_labels(self, encoding: TableEncoding | None) -> list[pl.Series]:
        """The cells of the encoding's label columns in ``table_order``, or nothing unless it has them all.

        They are not read as labels, so they may hold anything. A graph has the first that its nodes give.
        """
        return [column.gather(self.table_order.numpy()) for column in self._raw_labels(encoding)[0]]

    def usable_labels(self, encoding: TableEncoding | None) -> Dataset:
        """The skeleton with ``known_labels`` as the encoding's labels. A cell that is none of them is unlabelled."""
        if encoding is None:
            return self.skeleton
        data, (raw, mark) = self._labelled(encoding, labels=False), self._raw_labels(encoding)
        if not raw:
            return data
        blanks = encoding.read_options.get("unlabelled") or ()
        columns = [targets.label_column(each, mark).without(blanks) for each in raw]
        if data.has_classes:
            return replace(data, labels=classes_of(columns[0], encoding.class_names, strict=False).values)
        values = torch.from_numpy(np.stack([each.numbers[each.codes] for each in columns], 1)).float()
        usable = values.isfinite() if data.task == "regression" else (values == 0) | (values == 1)
        return replace(data, labels=values.where(usable, torch.nan))
