"""Numbers by which an edge or a graph is known again in other data. Saved runs depend on these exact values."""

import numpy as np

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.build import graph_sizes, node_keys, owners_of
from dgl_gt.graph.hashing import hash_keys


def _mixed(keys: np.ndarray) -> np.ndarray:
    return hash_keys(keys, 0, range(1))[:, 0].view(np.int64)


def edge_keys(graph: DGLGraph, step: int = 1) -> np.ndarray:
    """A hash of the two ends' keys, for every ``step``-th edge."""
    keys = node_keys(graph).numpy()
    source, target = (keys[end[::step].cpu().numpy()] for end in graph.edges())
    return _mixed(_mixed(source) ^ target)


def link_keys(graph: DGLGraph) -> np.ndarray:
    """For each stored edge, a hash of its ends' keys in either order."""
    keys = node_keys(graph).numpy()
    source, target = (keys[end.cpu().numpy()] for end in graph.edges())
    return _mixed(_mixed(np.minimum(source, target)) ^ np.maximum(source, target))


def graph_keys(batch: DGLGraph) -> np.ndarray:
    """A hash of each graph's nodes and edges."""
    sizes = graph_sizes(batch)
    keys, owners = np.zeros(len(sizes), np.int64), owners_of(sizes).numpy()
    np.add.at(keys, owners, _mixed(node_keys(batch).numpy()))
    np.add.at(keys, owners[batch.edges()[0].numpy()], edge_keys(batch))
    return keys
