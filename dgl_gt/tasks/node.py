"""A prediction for each node of one graph."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from dgl_gt.data.dataset import Dataset, only_rows
from dgl_gt.data.times import node_arrivals
from dgl_gt.graph.build import node_keys
from dgl_gt.tasks.base import BaseTask, Batch


class NodeTask(BaseTask):
    """The head reads each node, and an epoch is one step on the whole graph."""

    one_graph = labels_nodes = True
    defaults: ClassVar[dict[str, Any]] = {"readout": None, "epochs": 100, "lr": 5e-3, "dropout": 0.3}

    def nodes_of(self, rows: Tensor) -> Tensor:
        return rows

    def cut(self, nodes: Tensor, rows: Tensor) -> Dataset:
        data = replace(self.data, labels=only_rows(self.data.labels, rows))
        return data.keep_nodes(nodes) if len(nodes) < len(data.labels) else data

    def batches(self, size: int) -> Iterator[Batch]:
        yield self.data.graph, self.data.features, self.data.edge_features, self.data.labels

    def row_keys(self) -> np.ndarray:
        return node_keys(self.data.graph).numpy()

    def row_times(self) -> Tensor:
        return node_arrivals(self.data)

    def rows_among(self, nodes: Tensor, rows: Tensor) -> Tensor:
        return nodes
