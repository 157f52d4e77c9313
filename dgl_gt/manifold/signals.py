"""Signals on a manifold, and the ways from them to a graph's nodes and back."""

from collections.abc import Callable

import torch
from torch import Tensor

from dgl_gt.manifold.checks import check_values
from dgl_gt.manifold.spaces import Quadrature

Signal = Callable[[Tensor], Tensor]
"""A function on a manifold: from points, float64 ``[N, M]``, to values ``[N, F]``."""


def sample_signal(f: Signal, points: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """``P_N f`` (equation 14): the signal's values at the points, ``[N, F]``."""
    values = f(points)
    check_values(values, len(points))
    return values.to(dtype)


def interpolate(x: Tensor, points: Tensor) -> Signal:
    """``I_N x`` (equation 16): the signal that everywhere has the value of the nearest point.

    Its pieces are the Voronoi cells, not the equal cells of the transport map in equation 15.
    """
    from scipy.spatial import KDTree

    check_values(x, len(points))
    tree = KDTree(points.numpy())
    return lambda at: x[torch.from_numpy(tree.query(at.numpy())[1])]


def l12_distance(quadrature: Quadrature, f: Signal, g: Signal) -> float:
    """The mean of ``|f(x) - g(x)|`` over the manifold: the left side of equation 13."""
    a, b = (sample_signal(signal, quadrature.points, torch.float64).detach() for signal in (f, g))
    if a.shape != b.shape:
        raise ValueError(f"the signals must have the same number of features, got {a.shape[1]} and {b.shape[1]}.")
    return float(quadrature.weights @ (a - b).norm(dim=1))
