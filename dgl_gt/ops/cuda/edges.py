"""What a pair reads through its slot: a bias ``[S, H]`` and edge features ``[S, F]``. Either may be None.

A lane holds F numbers, padded to EDGE. They meet its head's part of a query or gradient that has been mapped to
``[R, H, F]`` beforehand, so no pair forms a key or a value.
"""

import triton
import triton.language as tl

from dgl_gt.ops.cuda.lanes import load_pair, load_row, store_row


@triton.jit
def load_mapped(
    mapped: tl.tensor,
    row: tl.tensor,
    head: tl.tensor,
    used: tl.tensor,
    H: tl.constexpr,
    F: tl.constexpr,
    EDGE: tl.constexpr,
) -> tl.tensor:
    """Each lane's part of ``mapped [R, H, F]``."""
    result = 0.0
    if mapped is not None:
        within = tl.arange(0, EDGE)[None, :]
        result = load_row(mapped, row, H * F, head * F + within, used & (within < F))
    return result


@triton.jit
def store_mapped(
    out: tl.tensor,
    partial: tl.tensor,
    row: tl.tensor,
    piece: tl.tensor,
    head: tl.tensor,
    used: tl.tensor,
    value: tl.tensor,
    H: tl.constexpr,
    F: tl.constexpr,
    EDGE: tl.constexpr,
) -> None:
    """``store_row`` for a result ``[R, H, F]``."""
    within = tl.arange(0, EDGE)[None, :]
    store_row(out, partial, row, piece, H * F, head * F + within, used & (within < F), value)


@triton.jit
def load_slot(
    slots: tl.tensor,
    bias: tl.tensor,
    edges: tl.tensor,
    edge_q: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    step: tl.tensor,
    head: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    F: tl.constexpr,
    EDGE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The edge features of the pairs at ``step``, and what they and the bias add to ``q . k``."""
    edge = 0.0
    extra = 0.0
    if edges is not None:
        within = tl.arange(0, EDGE)[None, :]
        edge = load_row(edges, load_pair(slots, start, length, step), F, within, (step < length) & (within < F))
        extra = tl.sum(edge_q * edge, 1, keep_dims=True)
    if bias is not None:
        extra = extra + load_row(bias, load_pair(slots, start, length, step), H, head, step < length) * D**0.5
    return edge, extra


@triton.jit
def store_edge_gradient(
    partial: tl.tensor,
    slot: tl.tensor,
    by_lane: tl.tensor,
    H: tl.constexpr,
    F: tl.constexpr,
    EDGE: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
) -> None:
    """Sum ``by_lane`` over this program's heads, into ``partial [S, H / HEADS, F]``. A ``slot`` of -1 is skipped."""
    groups, within = H // HEADS, tl.arange(0, EDGE)[None, :]
    row = tl.max(tl.reshape(slot, (ROWS, HEADS)), 1, keep_dims=True).to(tl.int64)
    total = tl.sum(tl.reshape(by_lane, (ROWS, HEADS, EDGE)), 1)
    tl.store(partial + (row * groups + tl.program_id(0) % groups) * F + within, total, (row >= 0) & (within < F))
