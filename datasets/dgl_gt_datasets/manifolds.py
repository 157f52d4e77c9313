"""Node classification on graphs sampled from a manifold: the same task at any size and seed.

A node's class is the quarter of the manifold that it lies in, and its features are its coordinates under heavy noise.
Neighbours lie close together, so averaging over them removes noise and keeps the position.
"""

import numpy as np
import torch

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_counts
from dgl_gt.data.strata import generator
from dgl_gt.manifold import Manifold, Sphere, Torus, bandwidth_for_degree, kernel_graph
from dgl_gt_datasets.arrays import class_indices, dataset_of, dense_features

NOISE = 1.0  # the standard deviation on each coordinate
_DEGREE = 100  # high, so that a node keeps five neighbours in a sample of 5% of the nodes
_CUTOFF = 2.0  # weights run from 1/e to 1, so that every edge counts in an average


def load_sphere(num_nodes: int = 4000, seed: int = 0, mean_degree: float | None = None) -> Dataset:
    """Points of the unit sphere, with 3 features. The class is the nearest corner of a regular tetrahedron.

    ``mean_degree`` is by default 100, or a tenth of the nodes if that is less.
    """
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    return _load("sphere", Sphere(), corners, num_nodes, seed, mean_degree)


def load_torus(num_nodes: int = 4000, dim: int = 3, seed: int = 0, mean_degree: float | None = None) -> Dataset:
    """Points of the flat torus, with ``2 * dim`` features. The class is the quadrant of the first circle.

    ``mean_degree`` is as for ``load_sphere``.
    """
    corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    return _load("torus", Torus(dim), corners, num_nodes, seed, mean_degree)


def _load(
    name: str, manifold: Manifold, corners: np.ndarray, num_nodes: int, seed: int, mean_degree: float | None
) -> Dataset:
    """The set whose classes are the nearest of ``corners`` in the first coordinates."""
    check_counts(2, num_nodes=num_nodes)
    points = manifold.sample(num_nodes, seed)
    degree = min(_DEGREE, num_nodes / 10) if mean_degree is None else mean_degree
    bandwidth = bandwidth_for_degree(points, degree, _CUTOFF)
    graph = kernel_graph(manifold, points, bandwidth, cutoff=_CUTOFF, allow_disconnected=True).graph
    graph.edata["weight"] *= bandwidth**2  # equation 6's factor grows with the size, and a model would see that
    graph.ndata["position"] = points.to(torch.float32)
    noisy = points.numpy() + NOISE * generator(seed, "noise").standard_normal(points.shape)
    classes = (points.numpy()[:, : corners.shape[1]] @ corners.T).argmax(1)
    labels = class_indices(classes, [f"quarter {number}" for number in range(1, 5)])
    return dataset_of(labels, name, graph, dense_features(noisy, num_nodes), directed=False)
