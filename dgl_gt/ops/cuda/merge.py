"""Joining the partial results of rows that were cut into several segments."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dgl_gt.ops.cuda.lanes import load_row
from dgl_gt.ops.cuda.launch import LAUNCH_OPTIONS
from dgl_gt.ops.cuda.softmax import LOWEST, accumulate, normalize

_SLOTS, _COLUMNS = 16, 64  # the tile of one step


@triton.jit
def _merge_kernel(
    hubs: tl.tensor,
    out: tl.tensor,
    partial: tl.tensor,
    lse: tl.tensor,
    partial_lse: tl.tensor,
    WIDTH: tl.constexpr,
    D: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    fields = hubs + tl.program_id(0) * 3
    row, first, count = tl.load(fields), tl.load(fields + 1), tl.load(fields + 2)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = columns < WIDTH

    # Each line of the tile gathers every SLOTS-th slot. The lines are joined once, after the loop.
    top = tl.full((SLOTS, COLUMNS), LOWEST, tl.float32)
    total = tl.zeros((SLOTS, COLUMNS), tl.float32)
    sums = tl.zeros((SLOTS, COLUMNS), tl.float32)
    for done in range(0, count, SLOTS):
        piece = done + tl.arange(0, SLOTS)[:, None]
        live = inside & (piece < count)
        value = load_row(partial, first + piece, WIDTH, columns, live)
        if lse is None:
            sums += value
        else:
            logit = load_row(partial_lse, first + piece, WIDTH // D, columns // D, live)
            top, total, sums = accumulate(top, total, sums, tl.where(live, logit, float("-inf")), value)

    if lse is None:
        result = tl.sum(sums, 0, keep_dims=True)
    else:
        peak = tl.max(top, 0, keep_dims=True)
        decay = tl.exp(top - peak)
        result, row_lse = normalize(
            peak, tl.sum(total * decay, 0, keep_dims=True), tl.sum(sums * decay, 0, keep_dims=True)
        )
        tl.store(lse + row * (WIDTH // D) + columns // D, row_lse, inside & (columns % D == 0))
    tl.store(out + row * WIDTH + columns, result.to(out.dtype.element_ty), inside)


def merge(
    hubs: Tensor, out: Tensor, partial: Tensor, lse: Tensor | None = None, partial_lse: Tensor | None = None
) -> None:
    """Write the sum of each hub's slots of ``partial`` to its row of ``out``.

    With ``partial_lse [slots, H]``, weigh the slots by its softmax, and write their log-sum-exp to ``lse [R, H]``.
    """
    if partial.numel() == 0:
        return
    width = out.shape[1:].numel()
    with torch.cuda.device_of(out):
        _merge_kernel[hubs.shape[0], -(-width // _COLUMNS)](
            hubs, out, partial, lse, partial_lse, width, out.shape[-1], _SLOTS, _COLUMNS, **LAUNCH_OPTIONS
        )
