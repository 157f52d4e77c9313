"""Weighted sums over the rows of a sparse pattern, in float32 whatever the type of the features."""

import triton.language as tl
from torch import Tensor

from dgl_gt.ops.cuda.lanes import find_work, load_pair, load_row, store_row
from dgl_gt.ops.cuda.launch import Launch, packed, padded, row_kernel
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
    left: tl.tensor,
    right: tl.tensor,
    add: tl.tensor,
    add_stride: tl.tensor,
    indptr: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    F: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i, start, length, slot, _head, columns, used, mask = find_work(segments, num_segments, H, D, ROWS, HEADS, BLOCK)
    mask = mask & (columns < F)
    total = tl.zeros((ROWS * HEADS, BLOCK), tl.float32)
    j = load_pair(indices, start, length, 0)
    for step in range(tl.max(length)):
        next_j = load_pair(indices, start, length, step + 1)
        x_j = load_row(x, j, x_stride, columns, mask & (step < length))
        if weights is not None:
            x_j *= load_pair(weights, start, length, step)
        if right is not None:
            x_j *= tl.load(right + j, step < length, 0.0)
        total += x_j
        j = next_j
    if left is not None:
        total *= tl.load(left + i, used, 0.0)
    if add is not None:  # to a row's first segment
        total += load_row(add, i, add_stride, columns, mask & (start == tl.load(indptr + i, used, 0)))
    store_row(out, partial, i, slot, F, columns, mask, total)


def forward(
    x: Tensor,
    add: Tensor | None,
    indptr: Tensor,
    indices: Tensor,
    weights: Tensor | None,
    left: Tensor | None = None,
    right: Tensor | None = None,
) -> Tensor:
    """``y_i = left_i sum_j w_ij right_j x_j + add_i``: ``[C, F]`` to ``[R, F]``. Factors are float32, or all ones."""
    x, add, width = packed_rows(x), None if add is None else packed_rows(add), x.shape[1]
    # Slices of the features take the place of heads. The last may reach past the end of a row.
    slice_width = min(padded(width), _MAX_SLICE)
    launch = Launch(indptr, indices, -(-width // slice_width), slice_width)
    out, partial = launch.buffers((indptr.shape[0] - 1, width), x.dtype)
    factors = {"weights": packed(weights), "left": packed(left), "right": packed(right)}
    terms: dict[str, Tensor | float | None] = {"x": x, "x_stride": x.stride(0)}
    terms |= {"add": add, "add_stride": 0 if add is None else add.stride(0)}
    launch.run(_propagate_kernel, **factors, **terms, indptr=indptr, out=out, partial=partial, F=width)
    merge(launch.hubs, out, partial)
    return out
