"""A prediction for each graph of a set."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import dgl
from dgl_gt.data.dataset import Dataset
from dgl_gt.data.keys import graph_keys
from dgl_gt.data.times import node_arrivals
from dgl_gt.graph.build import graph_sizes, offsets_of, ranges, select_graphs
from dgl_gt.graph.structure import structure_of
from dgl_gt.tasks.base import BaseTask, Batch


class GraphTask(BaseTask):
    """The head reads each graph's pooled nodes, and an epoch is shuffled batches of the labelled graphs."""

    one_graph = labels_nodes = False
    defaults: ClassVar[dict[str, Any]] = {"readout": "mean", "epochs": 30, "lr": 2e-3, "dropout": 0.1}

    def nodes_of(self, rows: Tensor) -> Tensor:
        sizes = graph_sizes(self.data.graph)
        return ranges(offsets_of(sizes)[rows], sizes[rows])

    def cut(self, nodes: Tensor, rows: Tensor) -> Dataset:
        return (self.data.keep_nodes(nodes) if len(nodes) < len(self.data.features) else self.data).take(rows)

    def batches(self, size: int) -> Iterator[Batch]:
        data, labelled = self.data, self.data.labelled.nonzero()[:, 0].cpu()
        whole = structure_of(data.graph)
        for members in labelled[torch.randperm(len(labelled))].tensor_split(math.ceil(len(labelled) / size)):
            batch, nodes = select_graphs(data.graph, members)
            whole.share_with(batch, members)
            edges = None if data.edge_features is None else data.edge_features[batch.edata[dgl.EID]]
            yield batch, data.features[nodes], edges, data.labels[members]

    def row_keys(self) -> np.ndarray:
        return graph_keys(self.data.graph) if self.data.graph_keys is None else self.data.graph_keys.numpy()

    def row_times(self) -> Tensor:
        times, latest = node_arrivals(self.data), torch.full((len(self.data),), -math.inf, dtype=torch.float64)
        return latest.scatter_reduce(0, structure_of(self.data.graph).owners, times, "amax")
