"""The three passes of sparse attention. A pair ``j -> i`` joins the key and value of ``j`` to the query of ``i``.

``kinds`` and ``kind_scale`` are None without kinds, ``seed`` without dropout, and so on for the bias and the edge
features: that code is then compiled out. Each loop loads its neighbour's index a step ahead, so that the two
dependent loads overlap.
"""

import triton
import triton.language as tl

from dgl_gt.ops.cuda.edges import load_mapped, load_slot, store_edge_gradient, store_mapped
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
    slots: tl.tensor,
    bias: tl.tensor,
    edges: tl.tensor,
    edge_q: tl.tensor,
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
    mixed: tl.tensor,
    partial_mixed: tl.tensor,
    F: tl.constexpr,
    EDGE: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The online softmax of each segment of a destination's row. ``mixed`` gets the edge features' weighted sum."""
    i, start, length, slot, head, columns, used, mask = find_work(segments, num_segments, H, D, ROWS, HEADS, BLOCK)
    q_i = load_row(q, i, q_stride, columns, mask)

    top = tl.full((ROWS * HEADS, 1), LOWEST, tl.float32)
    total = tl.zeros_like(top)
    weighted = tl.zeros_like(q_i)
    edge_q_i = load_mapped(edge_q, i, head, used, H, F, EDGE)
    mixed_i = tl.zeros((ROWS * HEADS, EDGE), tl.float32)
    j = load_pair(indices, start, length, 0)
    for step in range(tl.max(length)):
        next_j = load_pair(indices, start, length, step + 1)
        live = step < length
        k_j = load_row(k, j, k_stride, columns, mask & live)
        v_j = load_row(v, j, v_stride, columns, mask & live)
        scale = load_scale(kinds, kind_scale, start, length, step, H * D, columns, mask & live)
        edge, extra = load_slot(slots, bias, edges, edge_q_i, start, length, step, head, H, D, F, EDGE)
        logit, _slope = score(q_i * k_j * scale, extra, live, clamp, D)
        factor = dropout_factor(seed, threshold, gain, i, j, head, H)
        if edges is not None:
            _top, _total, mixed_i = accumulate(top, total, mixed_i, logit, edge * factor)
        top, total, weighted = accumulate(top, total, weighted, logit, v_j * factor)
        j = next_j

    out_i, lse_i = normalize(top, total, weighted)
    store_row(out, partial_out, i, slot, H * D, columns, mask, out_i)
    store_row(lse, partial_lse, i, slot, H, head, used, lse_i)
    if edges is not None:
        mean, _lse = normalize(top, total, mixed_i)
        store_mapped(mixed, partial_mixed, i, slot, head, used, mean, H, F, EDGE)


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
    slots: tl.tensor,
    bias: tl.tensor,
    edges: tl.tensor,
    edge_q: tl.tensor,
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
    edge_grad: tl.tensor,
    out: tl.tensor,
    dq: tl.tensor,
    partial_dq: tl.tensor,
    partial_d_scale: tl.tensor,
    shared_slots: tl.tensor,
    d_bias: tl.tensor,
    partial_d_edges: tl.tensor,
    by_score: tl.tensor,
    partial_by_score: tl.tensor,
    by_weight: tl.tensor,
    partial_by_weight: tl.tensor,
    F: tl.constexpr,
    EDGE: tl.constexpr,
    K: tl.constexpr,
    KINDS: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The gradients of ``q``, ``kind_scale``, ``bias`` and ``edges``, and ``delta [R, H]`` for the pass by source.

    ``by_score`` and ``by_weight`` get the edge features' sums, weighed by the gradient of ``q . k`` and by attention.
    KINDS is K rounded up to a power of two.
    """
    i, start, length, slot, head, columns, used, mask = find_work(segments, num_segments, H, D, ROWS, HEADS, BLOCK)
    q_i = load_row(q, i, q_stride, columns, mask)
    grad_i = load_row(grad, i, H * D, columns, mask)
    lse_i = load_row(lse, i, H, head, used)
    delta_i = tl.sum(grad_i * load_row(out, i, H * D, columns, mask), 1, keep_dims=True)
    tl.store(delta + i * H + head, delta_i, used)  # the segments of a hub all write the same number

    dq_i = tl.zeros_like(q_i)
    edge_q_i = load_mapped(edge_q, i, head, used, H, F, EDGE)
    edge_grad_i = load_mapped(edge_grad, i, head, used, H, F, EDGE)
    by_score_i = tl.zeros((ROWS * HEADS, EDGE), tl.float32)
    by_weight_i = tl.zeros((ROWS * HEADS, EDGE), tl.float32)
    by_kind = tl.zeros((KINDS, ROWS * HEADS, BLOCK), tl.float32)
    j = load_pair(indices, start, length, 0)
    for step in range(tl.max(length)):
        next_j = load_pair(indices, start, length, step + 1)
        live = step < length
        k_j = load_row(k, j, k_stride, columns, mask & live)
        v_j = load_row(v, j, v_stride, columns, mask & live)
        scale = load_scale(kinds, kind_scale, start, length, step, H * D, columns, mask & live)
        edge, extra = load_slot(slots, bias, edges, edge_q_i, start, length, step, head, H, D, F, EDGE)
        logit, slope = score(q_i * k_j * scale, extra, live, clamp, D)
        factor = dropout_factor(seed, threshold, gain, i, j, head, H)
        grad_extra = 0.0
        if edges is not None:
            grad_extra = tl.sum(edge_grad_i * edge, 1, keep_dims=True)
        weight, d_logit = pair_gradients(logit, lse_i, factor, grad_i * v_j, grad_extra, delta_i)
        d_scaled_q = d_logit * slope * k_j
        dq_i += d_scaled_q * scale
        if kinds is not None:
            kind = load_pair(kinds, start, length, step).to(tl.int32)
            by_kind += tl.where(tl.arange(0, KINDS)[:, None, None] == kind[None, :, :], d_scaled_q[None, :, :], 0.0)
        if slots is not None:
            own = load_pair(slots, start, length, step)
            own = tl.where(live & (own >= shared_slots), own, -1)
            d_dot = d_logit * slope
            if bias is not None:
                tl.store(d_bias + own.to(tl.int64) * H + head, d_dot * D**0.5, own >= 0)
            if edges is not None:
                by_score_i += d_dot * edge
                by_weight_i += weight * edge
                d_edge = d_dot * edge_q_i + weight * edge_grad_i
                store_edge_gradient(partial_d_edges, own, d_edge, H, F, EDGE, ROWS, HEADS)
        j = next_j

    store_row(dq, partial_dq, i, slot, H * D, columns, mask, dq_i)
    if edges is not None:
        store_mapped(by_score, partial_by_score, i, slot, head, used, by_score_i, H, F, EDGE)
        store_mapped(by_weight, partial_by_weight, i, slot, head, used, by_weight_i, H, F, EDGE)
    if kinds is not None:
        _store_scale_gradient(partial_d_scale, by_kind * q_i[None, :, :], K, KINDS, H, D, ROWS, HEADS, BLOCK)


@row_kernel
def source_kernel(
    segments: tl.tensor,
    num_segments: tl.tensor,
    indices: tl.tensor,
    kinds: tl.tensor,
    kind_scale: tl.tensor,
    slots: tl.tensor,
    bias: tl.tensor,
    edges: tl.tensor,
    edge_q: tl.tensor,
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
    edge_grad: tl.tensor,
    dk: tl.tensor,
    partial_dk: tl.tensor,
    dv: tl.tensor,
    partial_dv: tl.tensor,
    F: tl.constexpr,
    EDGE: tl.constexpr,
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
        edge_q_i = load_mapped(edge_q, i, head, live, H, F, EDGE)
        edge_grad_i = load_mapped(edge_grad, i, head, live, H, F, EDGE)
        scale = load_scale(kinds, kind_scale, start, length, step, H * D, columns, mask & live)
        edge, extra = load_slot(slots, bias, edges, edge_q_i, start, length, step, head, H, D, F, EDGE)
        logit, slope = score(q_i * k_j * scale, extra, live, clamp, D)
        factor = dropout_factor(seed, threshold, gain, i, j, head, H)
        grad_extra = 0.0
        if edges is not None:
            grad_extra = tl.sum(edge_grad_i * edge, 1, keep_dims=True)
        weight, d_logit = pair_gradients(logit, lse_i, factor, grad_i * v_j, grad_extra, delta_i)
        dk_j += d_logit * slope * q_i * scale
        dv_j += weight * grad_i
        i = next_i

    store_row(dk, partial_dk, j, slot, H * D, columns, mask, dk_j)
    store_row(dv, partial_dv, j, slot, H * D, columns, mask, dv_j)
