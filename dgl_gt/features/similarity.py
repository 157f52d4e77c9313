"""Ways in which nodes are alike, as kernels that are never built, and ridge regression with them."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dgl_gt.features.sparse import SparseRows
from dgl_gt.graph.edges import Flow
from dgl_gt.graph.hashing import keyed_normal
from dgl_gt.graph.reach import Reach
from dgl_gt.graph.structure import Structure
from dgl_gt.ops import propagate
from dgl_gt.ops.shift import shift_of

Kernel = Callable[[Tensor], Tensor]  # the product with a positive semi-definite matrix [N, N]
_TINY = 1e-12


def diffused(graph: Structure | Reach, x: Tensor, loops: bool = False, steps: int = 10) -> Tensor:
    """Personalised PageRank of a signal ``[N, F]``, with a restart of 0.1 along edges in either direction.

    Given a ``Reach``, only its nodes' rows.
    """
    reach = graph if isinstance(graph, Reach) else Reach(graph)
    shift = shift_of(reach.structure, "undirected", "symmetric", x.device, loops)
    assert shift.left is not None
    shift, restart, y = replace(shift, left=0.9 * shift.left), 0.1 * x, reach.cut(x, None, steps)
    for left in reversed(range(steps)):
        y = shift.toward(reach, left)(y, reach.cut(restart, None, left))
    return y


def shared_neighbors(structure: Structure, flow: Flow, device: torch.device) -> Kernel:
    """Nodes are alike if they read the same nodes, and more so if few others do."""
    shift = shift_of(structure, flow, (-0.5, -0.25), device)
    return lambda x: shift(shift.transposed(x))


def shared_features(dense: Tensor, sparse: SparseRows | None) -> Kernel:
    """Nodes are alike if their features are: the sparse ones by TF-IDF, if there are any."""
    if sparse is None:
        dense = dense.contiguous()
        return lambda x: _centred(dense @ (_centred(x).T @ dense).T)  # five times as fast as dense.T @ x
    pattern = sparse.pattern()
    columns, rows = pattern.edges()
    assert pattern.weights is not None
    weights = pattern.weights * (((1 + pattern.num_rows) / (1 + columns.bincount(minlength=1))).log() + 1)[columns]
    pattern.weights = weights / rows.bincount(weights.square()).sqrt().clamp(min=_TINY)[rows].float()
    return lambda x: _centred(propagate(pattern, propagate(pattern.transposed, _centred(x))))


def smoothed(kernel: Kernel, structure: Structure, device: torch.device) -> Kernel:
    """The kernel between nodes' surroundings within two hops."""
    shift = shift_of(structure, "undirected", "symmetric", device, loops=True)
    return lambda x: shift(shift(kernel(shift(shift(x)))))


def with_unit_diagonal(kernel: Kernel, structure: Structure, like: Tensor) -> Kernel:
    """The kernel over the mean of its diagonal, by Hutchinson's estimate, so that one penalty suits all data."""
    probes = keyed_normal(structure.keys, 0, range(16)).sign().to(like)
    mean = (probes * kernel(probes)).mean().clamp(min=_TINY)
    return lambda x: kernel(x) / mean


def ridge(kernel: Kernel, targets: Tensor, known: Tensor, penalty: float, steps: int = 8) -> Tensor:
    """``K[:, known] (K[known, known] + penalty)^-1 targets``, after a few conjugate gradient steps for each column.

    ``known`` is ``[N, 1]``, 1 or 0, and ``targets`` is zero outside it. So is the result inside it.
    """
    residual, direction, out = targets, targets, torch.zeros_like(targets)
    norm = targets.square().sum(0)
    for _ in range(steps):
        image = kernel(direction)
        product = torch.addcmul(penalty * direction, image, known)
        rate = norm / ((direction * product).sum(0) + _TINY)
        out, residual = torch.addcmul(out, rate, image), torch.addcmul(residual, -rate, product)
        norm, previous = residual.square().sum(0), norm
        direction = torch.addcmul(residual, norm / (previous + _TINY), direction)
    return out * (1 - known)


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(0)
