"""LayerNorm, ReLU, dropout and a residual in one pass over memory. Only the input is kept for the backward pass.

A tile is ``[ROWS, BLOCK]``: some whole rows, padded. ``scale`` and ``shift`` are None without a norm.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from dgl_gt.ops import reference
from dgl_gt.ops.cuda.lanes import load_row
from dgl_gt.ops.cuda.launch import LAUNCH_OPTIONS, packed, padded
from dgl_gt.ops.cuda.softmax import dropout_arguments, dropout_factor

MAX_WIDTH = 2048
_TILE = 1024
_MOST_PROGRAMS = 2048  # of the backward pass, each of which writes its share of the norm's gradient

_matrix_kernel = triton.jit(do_not_specialize=["num_rows", "threshold"])


@triton.jit
def _normalized(
    x: tl.tensor, scale: tl.tensor, shift: tl.tensor, columns: tl.tensor, W: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """LayerNorm's output, its rows before their scale and shift, and one over their deviations."""
    centred = tl.where(columns < W, x - tl.sum(x, 1, keep_dims=True) / W, 0.0)
    factor = 1 / tl.sqrt(tl.sum(centred * centred, 1, keep_dims=True) / W + 1e-5)
    unit = centred * factor
    return unit * tl.load(scale + columns, columns < W, 0.0) + tl.load(shift + columns, columns < W, 0.0), unit, factor


@_matrix_kernel
def _forward_kernel(
    x: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    add: tl.tensor,
    out: tl.tensor,
    num_rows: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    RELU: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    mask = (rows < num_rows) & (columns < W)
    y = load_row(x, rows, W, columns, mask)
    if scale is not None:
        y, _unit, _factor = _normalized(y, scale, shift, columns, W)
    if RELU:
        y = tl.where(y < 0, 0.0, y)  # unlike a maximum, this keeps NaN
    y *= dropout_factor(seed, threshold, gain, rows, columns, columns * 0, 1)
    if add is not None:
        y += load_row(add, rows, W, columns, mask)
    tl.store(out + rows * W + columns, y, mask)


@_matrix_kernel
def _backward_kernel(
    x: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    grad: tl.tensor,
    dx: tl.tensor,
    partial_d_norm: tl.tensor,
    num_rows: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    RELU: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Programs take tiles in turn, and write their sums to ``partial_d_norm [programs, 2, W]``."""
    columns = tl.arange(0, BLOCK)[None, :]
    d_scale = tl.zeros((ROWS, BLOCK), tl.float32)
    d_shift = tl.zeros((ROWS, BLOCK), tl.float32)
    for turn in range(tl.cdiv(num_rows, ROWS * tl.num_programs(0))):
        rows = (turn * tl.num_programs(0) + tl.program_id(0)).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (rows < num_rows) & (columns < W)
        dy = load_row(grad, rows, W, columns, mask)
        dy *= dropout_factor(seed, threshold, gain, rows, columns, columns * 0, 1)
        if scale is not None:
            y, unit, factor = _normalized(load_row(x, rows, W, columns, mask), scale, shift, columns, W)
            if RELU:
                dy = tl.where(y > 0, dy, 0.0)
            d_scale += dy * unit
            d_shift += dy
            dy *= tl.load(scale + columns, columns < W, 0.0)
            dy = (dy - (tl.sum(dy, 1, keep_dims=True) + unit * tl.sum(dy * unit, 1, keep_dims=True)) / W) * factor
        elif RELU:
            dy = tl.where(load_row(x, rows, W, columns, mask) > 0, dy, 0.0)
        tl.store(dx + rows * W + columns, dy, mask)
    if scale is not None:
        own = partial_d_norm + tl.program_id(0) * 2 * W + columns
        tl.store(own, tl.sum(d_scale, 0, keep_dims=True), columns < W)
        tl.store(own + W, tl.sum(d_shift, 0, keep_dims=True), columns < W)


class Rowwise(torch.autograd.Function):
    """``dropout(relu(layer_norm(x))) + add`` on a float32 matrix that is not empty."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor | None, shift: Tensor | None, relu: bool, dropout: float, add: Tensor | None
    ) -> Tensor:
        (count, width), out = x.shape, x.new_empty(x.shape)
        seed = torch.randint(2**31 - 1, (1,), device=x.device) if dropout else None
        rows = max(_TILE // padded(width), 1)
        ctx.options = {"num_rows": count, "RELU": relu, "W": width, "ROWS": rows, "BLOCK": padded(width)}
        ctx.options |= dropout_arguments(dropout, seed) | LAUNCH_OPTIONS
        ctx.tiles, ctx.dropout = -(-count // rows), dropout
        with torch.cuda.device_of(x):
            _forward_kernel[(ctx.tiles,)](*map(packed, (x, scale, shift, add)), out, **ctx.options)
        ctx.save_for_backward(reference.rowwise_kept(x, out, scale, relu, add), scale, shift)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, shift = ctx.saved_tensors
        last = None, None, grad if ctx.needs_input_grad[5] else None
        if torch.is_grad_enabled():  # a second derivative is wanted, and the kernel records none
            if ctx.dropout:
                rows, columns = (torch.arange(size, device=grad.device) for size in grad.shape)
                grad = grad * reference.keep_mask(ctx.options["seed"], rows[:, None], columns, ctx.dropout)
                grad = grad / (1 - ctx.dropout)
            return *reference.rowwise_gradients(grad, x, scale, shift, ctx.options["RELU"]), *last
        programs, dx = min(ctx.tiles, _MOST_PROGRAMS), grad.new_empty(grad.shape)
        partial = None if scale is None else grad.new_empty(programs, 2, grad.shape[1])
        with torch.cuda.device_of(grad):
            _backward_kernel[(programs,)](*map(packed, (x, scale, shift, grad)), dx, partial, **ctx.options)
        return dx, *((None, None) if partial is None else partial.sum(0)), *last
