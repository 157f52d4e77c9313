"""Numbers by which a row or an edge is known again in other data. Saved runs depend on these exact values."""

import numpy as np

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.dataset import Dataset
from dgl_gt.graph.build import graph_sizes, node_keys, owners_of
from dgl_gt.graph.hashing import hash_keys


def _mixed(keys: np.ndarray) -> np.ndarray:
    return hash_keys(keys, 0, range(1))[:, 0].view(np.int64)


def edge_keys(graph: DGLGraph, step: int = 1) -> np.ndarray:
    """A hash of the two ends' keys, for every ``step``-th edge."""
    keys = node_keys(graph).numpy()
    source, target = (keys[end[::step].cpu().numpy()] for end in graph.edges())
    return _mixed(_mixed(source) ^ target)


def row_keys(data: Dataset) -> np.ndarray:
    """A key for each row of ``labels``: a node's key, a graph's id, or else a hash of the graph's nodes and edges."""
    if data.level == "node":
        return node_keys(data.graph).numpy()
    if data.graph_keys is not None:
        return data.graph_keys.numpy()
    keys, owners = np.zeros(len(data.labels), np.int64), owners_of(graph_sizes(data.graph)).numpy()
    np.add.at(keys, owners, _mixed(node_keys(data.graph).numpy()))
    np.add.at(keys, owners[data.graph.edges()[0].numpy()], edge_keys(data.graph))
    return keys
