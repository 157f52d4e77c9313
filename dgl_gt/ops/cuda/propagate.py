"""Weighted sums over the rows of a sparse pattern, in float32 whatever the type of the features."""

import triton
import triton.language as tl
from torch import Tensor

from dgl_gt.ops.cuda.lanes import find_work, load_pair, load_row, store_row
from dgl_gt.ops.cuda.launch import Launch, packed, row_kernel
from dgl_gt.ops.cuda.merge import merge
from dgl_gt.ops.operands import packed_rows

_MAX_SLICE = 64


@row_kernel
def _propagate_kernel(
    segments: tl.tensor,
    num_segments: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    x_stride: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    F: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i, start, length, slot, _head, columns, _used, mask = find_work(segments, num_segments, H, D, ROWS, HEADS, BLOCK)
    mask = mask & (columns < F)
    total = tl.zeros((ROWS * HEADS, BLOCK), tl.float32)
    j = load_pair(indices, start, length, 0)
    for step in range(tl.max(length)):
        next_j = load_pair(indices, start, length, step + 1)
        x_j = load_row(x, j, x_stride, columns, mask & (step < length))
        if weights is not None:
            x_j *= load_pair(weights, start, length, step)
        total += x_j
        j = next_j
    store_row(out, partial, i, slot, F, columns, mask, total)


def forward(x: Tensor, indptr: Tensor, indices: Tensor, weights: Tensor | None) -> Tensor:
    """``y_i = sum_j w_ij x_j``: ``[C, F]`` to ``[R, F]``, with float32 ``weights [P]`` or all ones."""
    x, width = packed_rows(x), x.shape[1]
    # Slices of the features take the place of heads. The last may reach past the end of a row.
    slice_width = min(triton.next_power_of_2(max(width, 1)), _MAX_SLICE)
    launch = Launch(indptr, indices, triton.cdiv(width, slice_width), slice_width)
    out, partial = launch.buffers((len(indptr) - 1, width), x.dtype)
    launch.run(_propagate_kernel, weights=packed(weights), x=x, x_stride=x.stride(0), out=out, partial=partial, F=width)
    merge(launch.hubs, out, partial)
    return out
