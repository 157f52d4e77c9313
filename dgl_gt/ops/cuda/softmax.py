"""The arithmetic of one attention weight: score, online softmax and dropout."""

import triton
import triton.language as tl
from torch import Tensor

from dgl_gt.ops.cuda.lanes import load_pair, load_row

# Where a running maximum starts. It is finite so that a lane without pairs never computes inf - inf.
LOWEST = tl.constexpr(-3e38)


@triton.jit
def load_scale(
    kinds: tl.tensor,
    kind_scale: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    step: tl.tensor,
    width: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """The factor of each product ``q_c k_c`` for the pairs at ``step``: one if ``kinds`` is None."""
    scale = 1.0
    if kinds is not None:
        scale = load_row(kind_scale, load_pair(kinds, start, length, step), width, columns, mask)
    return scale


@triton.jit
def score(
    products: tl.tensor, extra: tl.tensor, live: tl.tensor, clamp: tl.tensor, D: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each lane's clamped score (-inf unless ``live``), and its derivative by ``extra`` or one of the ``products``."""
    raw = (tl.sum(products, 1, keep_dims=True) + extra) * D**-0.5
    outside = tl.abs(raw) > clamp  # false for NaN, which so reaches the output
    clamped = tl.where(outside, tl.where(raw > 0, clamp, -clamp), raw)
    return tl.where(live, clamped, float("-inf")), tl.where(outside, 0.0, D**-0.5)


@triton.jit
def accumulate(
    top: tl.tensor, total: tl.tensor, weighted: tl.tensor, logit: tl.tensor, value: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add a term to the sums of ``exp(logit - top)`` and ``exp(logit - top) * value``; ``top`` is the largest logit."""
    new_top = tl.maximum(top, logit)
    decay = tl.exp(top - new_top)
    weight = tl.exp(logit - new_top)
    return new_top, total * decay + weight, weighted * decay + weight * value


@triton.jit
def normalize(top: tl.tensor, total: tl.tensor, weighted: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The weighted mean and log-sum-exp of what was accumulated; zeros if that was nothing."""
    empty = total == 0
    total = tl.where(empty, 1.0, total)
    return weighted / total, tl.where(empty, 0.0, top + tl.log(total))


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


def dropout_arguments(dropout: float, seed: Tensor | None) -> dict[str, Tensor | float | None]:
    """What a kernel hands on to ``dropout_factor``."""
    gain = 1 / (1 - dropout) if dropout < 1 else 0.0
    return {"seed": seed if dropout else None, "threshold": round(dropout * 2**24), "gain": gain}


@triton.jit
def dropout_factor(
    seed: tl.tensor, threshold: tl.tensor, gain: tl.tensor, i: tl.tensor, j: tl.tensor, head: tl.tensor, H: tl.constexpr
) -> tl.tensor:
    """``gain`` where the pair ``j -> i`` is kept and zero where it is dropped; one if ``seed`` is None.

    The mask is a hash of the pair and not of its position, so the pattern and its transpose agree on it.
    """
    factor = 1.0
    if seed is not None:
        row_bits = _mix(tl.load(seed).to(tl.uint32) + i.to(tl.uint32) * 0x9E3779B1)
        bits = _mix(row_bits + (j.to(tl.uint32) * H + head.to(tl.uint32)) * 0x85EBCA6B)
        factor = tl.where((bits >> 8).to(tl.int32) >= threshold, gain, 0.0)
    return factor


@triton.jit
def pair_gradients(
    logit: tl.tensor, lse: tl.tensor, factor: tl.tensor, products: tl.tensor, extra: tl.tensor, delta: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A pair's weight after dropout, and the gradient of its score.

    ``products`` and ``extra`` add up to its ``grad . value``, and ``delta`` is the row's ``grad . out``.
    """
    probability = tl.exp(logit - lse)
    return probability * factor, probability * (factor * (tl.sum(products, 1, keep_dims=True) + extra) - delta)
