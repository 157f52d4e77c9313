"""What a task decides, and the loss and scores that tasks share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.dataset import Dataset, Metric, Split
from dgl_gt.data.times import edge_arrivals, node_arrivals
from dgl_gt.tasks import metrics

Batch = tuple[DGLGraph, Tensor, Tensor | None, Tensor]  # a graph, its features, those of its edges, and its labels


@dataclass(frozen=True, eq=False)
class BaseTask(ABC):
    """Predicting the rows of ``data.labels``, which are also the units that a split divides.

    Attributes:
        one_graph: all rows lie in one graph, so the parts of a split are joined by edges.
        labels_nodes: each node is a row.
        shares: the parts of a random split, as a pattern that is dealt in turn: 0 trains, 1 validates and 2 tests.
        defaults: the model's head (``readout``), and the training options that suit the task.
    """

    data: Dataset
    one_graph: ClassVar[bool]
    labels_nodes: ClassVar[bool]
    shares: ClassVar[tuple[int, ...]] = (0, 1, 2, 0)
    defaults: ClassVar[dict[str, Any]]

    @property
    def name(self) -> str:
        """What a user calls it."""
        return self.data.task

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """Those that apply, the usual one first."""
        return metrics.METRICS[self.data.task]

    @abstractmethod
    def nodes_of(self, rows: Tensor) -> Tensor:
        """The nodes that these rows consist of."""

    @abstractmethod
    def cut(self, nodes: Tensor, rows: Tensor) -> Dataset:
        """The graph on these ascending nodes, with the labels of these rows and no others."""

    @abstractmethod
    def batches(self, size: int) -> Iterator[Batch]:
        """One epoch, in an order from torch's global generator."""

    @abstractmethod
    def row_keys(self) -> np.ndarray:
        """An int64 by which each row is known again in other data. Saved runs depend on these exact values."""

    @abstractmethod
    def row_times(self) -> Tensor:
        """When each row came, in dated data."""

    def rows_among(self, nodes: Tensor, rows: Tensor) -> Tensor:
        """Those of the rows that a sample of these nodes keeps."""
        return rows

    def whole_groups(self, split: Split) -> Split:
        """The split, with rows that would give each other away in one part."""
        return split

    def visible(self, rows: Tensor, later: Tensor) -> tuple[Tensor, Tensor] | None:
        """Masks of the nodes and edges that the part with these rows may see, unless it may see all.

        ``later`` are the rows of the parts after it.
        """
        if not (self.one_graph and self.data.dated and len(rows)):
            return None
        end = self.row_times()[rows].max()
        return node_arrivals(self.data) <= end, edge_arrivals(self.data) <= end

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return metrics.loss(self.data.task, outputs, labels, absolute=self.data.metric == "mae")

    def score(self, outputs: Tensor, metric: Metric | None = None) -> float | None:
        """A metric, by default the data's, over the labelled rows. None where it is undefined."""
        data = self.data
        value = metrics.score(data.task, metric or data.metric, outputs, data.labels, data.positive_class)
        return None if math.isnan(value) else value

    def majority_score(self, known: Dataset, metric: Metric | None = None) -> float | None:
        """The score of always answering the most frequent class of ``known``, or for regression its mean."""
        answer = known.labels.nanmean(0).nan_to_num() if known.task == "regression" else metrics.prior_logits(known)
        return self.score(answer.expand(len(self.data.labels), -1), metric)

    def report(self, outputs: Tensor) -> dict[str, Any]:
        """The score, every metric of the task beside that of the majority answer, and figures for each class."""
        data = self.data
        scores = {name: self.score(outputs, name) for name in (data.metric, *self.metrics)}
        return {
            "metric": data.metric,
            "score": scores[data.metric],
            "labelled": int(data.labelled.sum()),
            "scores": scores,
            "majority": {name: self.majority_score(data, name) for name in scores},
            "classes": metrics.per_class(outputs, data.labels, data.class_names) if data.has_classes else None,
        }
