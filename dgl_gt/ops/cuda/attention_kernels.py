"""The three passes of sparse attention. A pair ``j -> i`` joins the key and value of ``j`` to the query of ``i``.

``kinds`` and ``kind_scale`` are None without kinds, and ``seed`` is None without dropout: that code is then compiled
out. Each loop loads its neighbour's index a step ahead, so that the two dependent loads overlap.
"""

import triton
import triton.language as tl

from dgl_gt.ops.cuda.lanes import find_heads, find_work, load_pair, load_row, store_row
from dgl_gt.ops.cuda.launch import row_kernel
from dgl_gt.ops.cuda.softmax import LOWEST, accumulate, dropout_factor, load_scale, normalize, pair_gradients, score


@row_kernel
def forward_kernel(
    segments: tl.tensor,
    num_segments: tl.tensor,
    indices: tl.tensor,
    kinds: tl.tensor,
    kind_scale: tl.tensor,
    q: tl.tensor,
    q_stride: tl.tensor,
    k: tl.tensor,
    k_stride: tl.tensor,
    v: tl.tensor,
    v_stride: tl.tensor,
    clamp: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    partial_out: tl.tensor,
    lse: tl.tensor,
    partial_lse: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The online softmax of each segment of a destination's row."""
    i, start, length, slot, head, columns, used, mask = find_work(segments, num_segments, H, D, ROWS, HEADS, BLOCK)
    q_i = load_row(q, i, q_stride, columns, mask)

    top = tl.full((ROWS * HEADS, 1), LOWEST, tl.float32)
    total = tl.zeros_like(top)
    weighted = tl.zeros_like(q_i)
    j = load_pair(indices, start, length, 0)
    for step in range(tl.max(length)):
        next_j = load_pair(indices, start, length, step + 1)
        live = step < length
        k_j = load_row(k, j, k_stride, columns, mask & live)
        v_j = load_row(v, j, v_stride, columns, mask & live)
        scale = load_scale(kinds, kind_scale, start, length, step, H * D, columns, mask & live)
        logit, _slope = score(q_i * k_j * scale, live, clamp, D)
        factor = dropout_factor(seed, threshold, gain, i, j, head, H)
        top, total, weighted = accumulate(top, total, weighted, logit, v_j * factor)
        j = next_j

    out_i, lse_i = normalize(top, total, weighted)
    store_row(out, partial_out, i, slot, H * D, columns, mask, out_i)
    store_row(lse, partial_lse, i, slot, H, head, used, lse_i)


@triton.jit
def _store_scale_gradient(
    partial: tl.tensor,
    by_kind: tl.tensor,
    K: tl.constexpr,
    KINDS: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sum ``by_kind [KINDS, lanes, BLOCK]`` over the program's segments, into ``partial [batches, K, H, D]``."""
    batch, _head, columns, unpadded = find_heads(tl.arange(0, HEADS)[:, None], H, D, HEADS, BLOCK)
    kind = tl.arange(0, KINDS)[:, None, None]
    total = tl.sum(tl.reshape(by_kind, (KINDS, ROWS, HEADS, BLOCK)), 1)
    tl.store(partial + (batch * K + kind) * (H * D) + columns[None, :, :], total, (kind < K) & unpadded[None, :, :])


@row_kernel
def destination_kernel(
    segments: tl.tensor,
    num_segments: tl.tensor,
    indices: tl.tensor,
    kinds: tl.tensor,
    kind_scale: tl.tensor,
    q: tl.tensor,
    q_stride: tl.tensor,
    k: tl.tensor,
    k_stride: tl.tensor,
    v: tl.tensor,
    v_stride: tl.tensor,
    clamp: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    grad: tl.tensor,
    lse: tl.tensor,
    delta: tl.tensor,
    out: tl.tensor,
    dq: tl.tensor,
    partial_dq: tl.tensor,
    partial_d_scale: tl.tensor,
    K: tl.constexpr,
    KINDS: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The gradients of ``q`` and ``kind_scale``, and ``delta [R, H]`` for the pass by source.

    KINDS is K rounded up to a power of two.
    """
    i, start, length, slot, head, columns, used, mask = find_work(segments, num_segments, H, D, ROWS, HEADS, BLOCK)
    q_i = load_row(q, i, q_stride, columns, mask)
    grad_i = load_row(grad, i, H * D, columns, mask)
    lse_i = load_row(lse, i, H, head, used)
    delta_i = tl.sum(grad_i * load_row(out, i, H * D, columns, mask), 1, keep_dims=True)
    tl.store(delta + i * H + head, delta_i, used)  # the segments of a hub all write the same number

    dq_i = tl.zeros_like(q_i)
    by_kind = tl.zeros((KINDS, ROWS * HEADS, BLOCK), tl.float32)
    j = load_pair(indices, start, length, 0)
    for step in range(tl.max(length)):
        next_j = load_pair(indices, start, length, step + 1)
        live = step < length
        k_j = load_row(k, j, k_stride, columns, mask & live)
        v_j = load_row(v, j, v_stride, columns, mask & live)
        scale = load_scale(kinds, kind_scale, start, length, step, H * D, columns, mask & live)
        logit, slope = score(q_i * k_j * scale, live, clamp, D)
        factor = dropout_factor(seed, threshold, gain, i, j, head, H)
        _weight, d_logit = pair_gradients(logit, lse_i, factor, grad_i, v_j, delta_i)
        d_scaled_q = d_logit * slope * k_j
        dq_i += d_scaled_q * scale
        if kinds is not None:
            kind = load_pair(kinds, start, length, step).to(tl.int32)
            by_kind += tl.where(tl.arange(0, KINDS)[:, None, None] == kind[None, :, :], d_scaled_q[None, :, :], 0.0)
        j = next_j

    store_row(dq, partial_dq, i, slot, H * D, columns, mask, dq_i)
    if kinds is not None:
        _store_scale_gradient(partial_d_scale, by_kind * q_i[None, :, :], K, KINDS, H, D, ROWS, HEADS, BLOCK)


@row_kernel
def source_kernel(
    segments: tl.tensor,
    num_segments: tl.tensor,
    indices: tl.tensor,
    kinds: tl.tensor,
    kind_scale: tl.tensor,
    q: tl.tensor,
    q_stride: tl.tensor,
    k: tl.tensor,
    k_stride: tl.tensor,
    v: tl.tensor,
    v_stride: tl.tensor,
    clamp: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    grad: tl.tensor,
    lse: tl.tensor,
    delta: tl.tensor,
    dk: tl.tensor,
    partial_dk: tl.tensor,
    dv: tl.tensor,
    partial_dv: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The gradients of ``k`` and ``v``, over the transposed pattern."""
    j, start, length, slot, head, columns, _used, mask = find_work(segments, num_segments, H, D, ROWS, HEADS, BLOCK)
    k_j = load_row(k, j, k_stride, columns, mask)
    v_j = load_row(v, j, v_stride, columns, mask)

    dk_j = tl.zeros_like(k_j)
    dv_j = tl.zeros_like(v_j)
    i = load_pair(indices, start, length, 0)
    for step in range(tl.max(length)):
        next_i = load_pair(indices, start, length, step + 1)
        live = step < length
        q_i = load_row(q, i, q_stride, columns, mask & live)
        grad_i = load_row(grad, i, H * D, columns, mask & live)
        lse_i = load_row(lse, i, H, head, live)
        delta_i = load_row(delta, i, H, head, live)
        scale = load_scale(kinds, kind_scale, start, length, step, H * D, columns, mask & live)
        logit, slope = score(q_i * k_j * scale, live, clamp, D)
        factor = dropout_factor(seed, threshold, gain, i, j, head, H)
        weight, d_logit = pair_gradients(logit, lse_i, factor, grad_i, v_j, delta_i)
        dk_j += d_logit * slope * q_i * scale
        dv_j += weight * grad_i
        i = next_i

    store_row(dk, partial_dk, j, slot, H * D, columns, mask, dk_j)
    store_row(dv, partial_dv, j, slot, H * D, columns, mask, dv_j)
