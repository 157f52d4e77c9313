"""The limit objects. Each maps a signal to a signal that can be evaluated at any point, in float64.

Integrals are sums over the quadrature passed in. To see its error, repeat a computation with a higher degree.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dgl_gt.manifold.checks import TOLERANCE, check_positive, check_qkv, check_taps
from dgl_gt.manifold.signals import Signal, sample_signal
from dgl_gt.manifold.spaces import Quadrature

_ENTRIES_AT_ONCE = 2**19


def _blocks(rows: Tensor, columns: int) -> tuple[Tensor, ...]:
    """Runs of rows, each short enough to be held against this many columns."""
    return rows.split(max(1, _ENTRIES_AT_ONCE // columns))


def _values(f: Signal, points: Tensor) -> Tensor:
    return sample_signal(f, points, torch.float64)


def manifold_filter(quadrature: Quadrature, taps: Tensor, f: Signal, step: float = 1.0) -> Signal:
    """``sum_k exp(-k step L) f taps[k]`` (equation 4), for ``taps`` of shape ``[K, F_in, F_out]``.

    ``L`` is the Laplace-Beltrami operator. The term ``k = 0`` is ``f`` itself. The others are sums over every
    eigenfunction with ``exp(-step * eigenvalue) >= 1e-7``.
    """
    check_positive(step=step)
    eigenvalues, eigenfunctions, degree = quadrature.manifold.spectrum(-math.log(TOLERANCE) / step)
    if quadrature.degree < 2 * degree:
        raise ValueError(
            f"a step of {step:g} keeps eigenfunctions of degree {degree}, which a quadrature of degree "
            f"{quadrature.degree} cannot tell apart. Use a degree of at least {2 * degree}, or a larger step."
        )
    weighted = quadrature.weights[:, None] * _values(f, quadrature.points)
    check_taps(taps, weighted.shape[1])
    taps, count = taps.double(), len(eigenvalues)
    blocks = zip(_blocks(quadrature.points, count), _blocks(weighted, count), strict=True)
    coefficients = sum(eigenfunctions(points).T @ values for points, values in blocks)
    decay = torch.exp(-step * torch.arange(1, len(taps))[:, None].double() * eigenvalues)
    filtered = torch.einsum("kn,nf,kfg->ng", decay, coefficients, taps[1:])

    def output(points: Tensor) -> Tensor:
        quadrature.manifold.check_points(points)
        diffused = torch.cat([eigenfunctions(block) @ filtered for block in _blocks(points, count)])
        return _values(f, points) @ taps[0] + diffused

    return output


def manifold_network(
    quadrature: Quadrature,
    filters: Sequence[Tensor],
    f: Signal,
    step: float = 1.0,
    activation: Callable[[Tensor], Tensor] = torch.tanh,
) -> Signal:
    """The manifold neural network (equations 5 and 9): ``manifold_filter``, then ``activation``, for each filter."""

    def activated(signal: Signal) -> Signal:
        return lambda points: activation(signal(points))

    for taps in filters:
        f = activated(manifold_filter(quadrature, taps, f, step))
    return f


def manifold_attention(quadrature: Quadrature, qkv: Tensor, f: Signal) -> Signal:
    """Equation 10: at ``x``, the mean of ``V f(y)`` over the manifold, weighted by ``exp(Q f(x) . K f(y))``.

    ``qkv`` is ``[3, F, F]``.
    """
    everywhere = _values(f, quadrature.points)
    check_qkv(qkv, everywhere.shape[1])
    to_q, to_k, to_v = qkv.double().mT
    keys, values, log_weights = everywhere @ to_k, everywhere @ to_v, quadrature.weights.log()

    def output(points: Tensor) -> Tensor:
        blocks = _blocks(_values(f, points) @ to_q, len(keys))
        return torch.cat([torch.addmm(log_weights, queries, keys.T).softmax(1) @ values for queries in blocks])

    return output


def manifold_transformer(
    quadrature: Quadrature,
    filters: Sequence[Tensor],
    qkv: Tensor,
    f: Signal,
    step: float = 1.0,
    activation: Callable[[Tensor], Tensor] = torch.tanh,
) -> Signal:
    """Equations 9 and 10: ``manifold_attention`` on the output of ``manifold_network``."""
    return manifold_attention(quadrature, qkv, manifold_network(quadrature, filters, f, step, activation))
