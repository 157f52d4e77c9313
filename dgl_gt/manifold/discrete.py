"""The networks of the theorems on a kernel graph. They run on ``propagate`` and ``dense_attention``."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from dgl_gt.manifold.checks import TOLERANCE, check_positive, check_qkv, check_taps, check_values
from dgl_gt.manifold.kernel import KernelGraph
from dgl_gt.ops import dense_attention

_MAX_TERMS = 100_000


def _chebyshev_coefficients(rates: np.ndarray) -> np.ndarray:
    """``[terms, K]``: for each rate ``z``, the Chebyshev series of ``exp(z (y - 1))`` on ``-1 <= y <= 1``.

    A series' coefficients are positive and add up to 1, so those left out bound its error.
    """
    from scipy.special import ive

    digits = math.log(2 / TOLERANCE)
    enough = math.ceil(digits + math.sqrt(2 * digits * rates.max()))  # Bernstein's bound on the tail
    if enough > _MAX_TERMS:
        raise ValueError(
            f"exp(-k step L) would take {enough:,} propagations, above the limit of {_MAX_TERMS:,}. "
            "Use a smaller step, fewer taps or a larger bandwidth."
        )
    coefficients = ive(np.arange(enough + 1)[:, None], rates)
    coefficients[1:] *= 2
    left_out = 1 - coefficients.cumsum(0).min(1)
    return coefficients[: (left_out > TOLERANCE).sum() + 1]


def graph_filter(graph: KernelGraph, taps: Tensor, x: Tensor, step: float = 1.0) -> Tensor:
    """``sum_k exp(-k step L) x taps[k]``, for ``x`` of shape ``[N, F_in]`` and ``taps`` of shape ``[K, F_in, F_out]``.

    The exponentials share one Chebyshev recurrence, which stops when each is within 1e-7 in operator norm.
    """
    check_positive(step=step)
    check_values(x, len(graph.points))
    check_taps(taps, x.shape[1])
    radius = float(graph.diagonal.max())  # Y = I - L / radius has its eigenvalues in [-1, 1]
    coefficients = torch.from_numpy(_chebyshev_coefficients(step * radius * np.arange(len(taps))))
    first, *rest = torch.einsum("nk,kfg->nfg", coefficients.to(x), taps.to(x))
    y, previous, current = x @ first, None, x
    for weight in rest:
        shifted = current - graph.laplacian(current) / radius
        previous, current = current, shifted if previous is None else 2 * shifted - previous
        y = y + current @ weight
    return y


def graph_network(
    graph: KernelGraph,
    filters: Sequence[Tensor],
    x: Tensor,
    step: float = 1.0,
    activation: Callable[[Tensor], Tensor] = torch.tanh,
) -> Tensor:
    """The GNN (equations 2 and 7): ``graph_filter``, then ``activation``, for each filter."""
    for taps in filters:
        x = activation(graph_filter(graph, taps, x, step))
    return x


def graph_attention(graph: KernelGraph, qkv: Tensor, x: Tensor) -> Tensor:
    """Equation 8: ``y_i = sum_j softmax_j(Q x_i . K x_j) V x_j`` over all nodes, for ``qkv`` of shape ``[3, F, F]``."""
    check_values(x, len(graph.points))
    check_qkv(qkv, x.shape[1])
    q, k, v = (x @ qkv.to(x).mT)[:, :, None]  # one head
    return dense_attention(graph.graph, q * math.sqrt(x.shape[1]), k, v)[:, 0]  # undoes the op's 1 / sqrt(D)


def graph_transformer(
    graph: KernelGraph,
    filters: Sequence[Tensor],
    qkv: Tensor,
    x: Tensor,
    step: float = 1.0,
    activation: Callable[[Tensor], Tensor] = torch.tanh,
) -> Tensor:
    """Equations 7 and 8: ``graph_attention`` on the positional encodings of ``graph_network``."""
    return graph_attention(graph, qkv, graph_network(graph, filters, x, step, activation))
