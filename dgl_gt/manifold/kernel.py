"""The Gaussian-kernel graph of equation 6, and its Laplacian."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph import Pattern, make_graph, structure_of
from dgl_gt.manifold.checks import check_memory, check_positive, check_values
from dgl_gt.manifold.spaces import Manifold
from dgl_gt.ops import propagate

CUTOFF = 4.0  # in bandwidths. There the kernel has fallen to exp(-4) of its peak.
_PROBES = 1000  # about this many points stand for all when degrees are estimated
_BYTES_AN_EDGE = 48  # at the peak of a build


@dataclass(frozen=True, eq=False)
class KernelGraph:
    """Points of a manifold and their graph, whose ``edata["weight"]`` is equation 6. Get one with ``kernel_graph``."""

    manifold: Manifold
    points: Tensor
    graph: DGLGraph
    bandwidth: float
    cutoff: float

    @cached_property
    def scale(self) -> float:
        """The factor that makes ``diag(A 1) - A`` converge to the Laplace-Beltrami operator.

        It is one over the number of points in a unit of volume, and over half of the cut kernel's second moment.
        """
        from scipy.special import gammainc

        half_dim = self.manifold.dim / 2
        moment = (4 * math.pi * self.bandwidth**2) ** half_dim * float(gammainc(half_dim + 1, self.cutoff**2 / 4))
        return self.manifold.volume / (len(self.points) * moment)

    @cached_property
    def _pattern(self) -> Pattern:
        return structure_of(self.graph).stored()

    @cached_property
    def diagonal(self) -> Tensor:
        """The diagonal of ``L``, float32 ``[N]``. No eigenvalue is above twice its largest entry."""
        return self.scale * propagate(self._pattern, torch.ones(len(self.points)))

    def laplacian(self, x: Tensor) -> Tensor:
        """``L x = scale (diag(A 1) - A) x`` for ``x`` of shape ``[N, F]``."""
        check_values(x, len(self.points))
        return self.diagonal.to(x)[:, None] * x - self.scale * propagate(self._pattern, x)


def default_bandwidth(manifold: Manifold, num_points: int) -> float:
    """``(log N / N)^(1 / (d + 4))`` times a tenth of the manifold's length ``volume^(1 / d)``."""
    check_counts(2, num_points=num_points)
    return 0.1 * manifold.volume ** (1 / manifold.dim) * (math.log(num_points) / num_points) ** (1 / (manifold.dim + 4))


def bandwidth_for_degree(points: Tensor, mean_degree: float, cutoff: float = CUTOFF) -> float:
    """The bandwidth at which up to 1,000 of these uniform points, standing for all, have this mean degree."""
    from scipy.spatial import KDTree

    check_positive(mean_degree=mean_degree, cutoff=cutoff)
    if mean_degree > len(points) - 1:
        raise ValueError(f"{len(points)} points allow a mean_degree of at most {len(points) - 1}, got {mean_degree}.")
    reach = min(len(points), int(2 * mean_degree) + 20)  # more neighbours than a point of a uniform sample has
    probes = _spread(points.numpy(), min(_PROBES, 1 + 2**22 // reach))
    distances = KDTree(points.numpy()).query(probes, reach)[0][:, 1:]
    radius = np.sort(distances, axis=None)[math.ceil(mean_degree * len(probes)) - 1]
    return float(radius) * (1 + 1e-9) / cutoff  # rounding must not lose the last pair


def kernel_graph(
    manifold: Manifold,
    points: Tensor,
    bandwidth: float | None = None,
    *,
    cutoff: float = CUTOFF,
    allow_disconnected: bool = False,
) -> KernelGraph:
    """Join points at a distance ``r <= cutoff * e`` both ways, with the weight ``exp(-r^2 / 4 e^2) / e^2``.

    Args:
        points: a uniform sample ``[N, M]`` of the manifold. Distances are straight lines between these rows.
        bandwidth: ``e``; by default ``default_bandwidth``, which shrinks as N grows.
        allow_disconnected: accept a graph in pieces, whose Laplacian does not approximate the manifold's.
    """
    manifold.check_points(points)
    check_counts(2, num_points=len(points))
    bandwidth = default_bandwidth(manifold, len(points)) if bandwidth is None else bandwidth
    check_positive(bandwidth=bandwidth, cutoff=cutoff)
    points = points.detach().double().cpu()
    u, v = _pairs_within(points.numpy(), cutoff * bandwidth).T
    if not allow_disconnected:
        _check_connected(u, v, len(points), bandwidth)
    squares = sum(np.square(axis[u] - axis[v]) for axis in points.numpy().T.copy())
    weights = (np.exp(squares / (-4 * bandwidth**2)) / bandwidth**2).astype(np.float32)
    graph = make_graph(np.concatenate([u, v]), np.concatenate([v, u]), len(points), weights=np.tile(weights, 2))
    return KernelGraph(manifold, points, graph, bandwidth, cutoff)


def _spread(points: np.ndarray, most: int) -> np.ndarray:
    """At most this many of the points, at equal steps."""
    return points[:: math.ceil(len(points) / most)]


def _pairs_within(points: np.ndarray, radius: float) -> np.ndarray:
    """Each pair of points at most ``radius`` apart, once: ``[pairs, 2]``."""
    from scipy.spatial import KDTree

    tree, probes = KDTree(points), _spread(points, _PROBES)
    degree = tree.count_neighbors(KDTree(probes), radius) / len(probes) - 1
    check_memory(
        int(degree * len(points) * _BYTES_AN_EDGE),
        f"a graph of {len(points):,} points and a mean degree of about {degree:,.0f}",
        "Use fewer points or a lower degree, such as bandwidth_for_degree(points, 50) gives.",
    )
    return tree.query_pairs(radius, output_type="ndarray")


def _check_connected(u: np.ndarray, v: np.ndarray, nodes: int, bandwidth: float) -> None:
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    pieces = connected_components(coo_matrix((np.ones(len(u)), (u, v)), (nodes, nodes)), directed=False)[0]
    if pieces > 1:
        raise ValueError(
            f"the bandwidth {bandwidth:.3g} leaves the graph of {nodes:,} points disconnected, in {pieces:,} pieces, "
            f"so its Laplacian does not approximate the manifold's. The mean degree is {2 * len(u) / nodes:.1f} and "
            f"must be well above log N = {math.log(nodes):.1f}. Raise the bandwidth (see bandwidth_for_degree), "
            "sample more points, or pass allow_disconnected=True."
        )
