# mypy: allow-untyped-defs
"""LayerNorm, ReLU, dropout and a residual in one pass over memory. Only the input is kept for the backward pass."""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import Kernel, kernel, thread_count
from dgl_gt.ops import reference
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.arrays import ABSENT, dropout_constants, matrix, new_output
from dgl_gt.ops.cpu.simd import load, load_first, store, store_first, zeros

_MAX_WIDTH = 512
_MIN_ELEMENTS = 2**14
_BLOCK = 256  # rows added up in registers before they join a parameter's gradient


def beats_torch(rows: int, width: int, norm: bool) -> bool:
    """Whether a matrix of this shape is faster here than in torch."""
    return rows * width >= _MIN_ELEMENTS and (width <= _MAX_WIDTH or not norm)


@simd.inlined
def _mean(x, share):
    return simd.first(simd.group_sums(x, zeros(1))) * share


@kernel("void(f4[:, :], f4[:, :], b1, i8, i8, f4, f4[:, :], f4[:, :])")
def _masked(x, gate, relu, seed, threshold, boost, add, out):
    """Either pass without a norm, for any width. In the backward one, ``gate`` is positive where ReLU was active."""
    width = x.shape[1]
    for row in numba.prange(len(x)):
        for column in range(0, width, 16):
            y = load_first(zeros(16), x, row, column, width - column)
            if len(gate):
                y = y * simd.greater(load_first(y, gate, row, column, width - column), 0)
            elif relu:
                y = simd.maximum(y, 0)
            y = y * simd.keep_mask(y, seed, row, column, threshold) * boost
            if len(add):
                y = y + load_first(y, add, row, column, width - column)
            store_first(y, out, row, column, width - column)


@functools.cache
def _kernels(width: int) -> tuple[Kernel, Kernel]:
    shared = "f4[:, :], f4[:, :], f4[:, ::1], b1, i8, i8, f4, f4[:, :], f4[:, :]"

    @kernel(f"void({shared})", width)
    def forward(x, norm, moments, relu, seed, threshold, boost, add, out):
        for row in numba.prange(len(x)):
            y = load(zeros(width), x, row, 0)
            mean = _mean(y, np.float32(1 / width))
            y = y - mean
            factor = np.float32(1) / np.sqrt(_mean(y * y, np.float32(1 / width)) + np.float32(1e-5))
            moments[row, 0], moments[row, 1] = mean, factor
            y = y * factor * load(y, norm, 0, 0) + load(y, norm, 1, 0)
            if relu:
                y = simd.maximum(y, 0)
            if threshold:
                y = y * simd.keep_mask(y, seed, row, 0, threshold) * boost
            if len(add):
                y = y + load(y, add, row, 0)
            store(y, out, row, 0)

    @kernel(f"void({shared}, f4[:, :, ::1])", width)
    def backward(x, norm, moments, relu, seed, threshold, boost, grad, dx, dnorm):
        count, threads = len(grad), len(dnorm)
        for thread in numba.prange(threads):
            zero, share = zeros(width), np.float32(1 / width)
            own, stop = dnorm[thread], count * (thread + 1) // threads
            for first in range(count * thread // threads, stop, _BLOCK):
                dscale, dshift = zero, zero
                for row in range(first, min(first + _BLOCK, stop)):
                    dy = load(zero, grad, row, 0)
                    if threshold:
                        dy = dy * simd.keep_mask(zero, seed, row, 0, threshold) * boost
                    factor, scale = moments[row, 1], load(zero, norm, 0, 0)
                    unit = (load(zero, x, row, 0) - moments[row, 0]) * factor
                    if relu:
                        dy *= simd.greater(unit * scale + load(zero, norm, 1, 0), 0)
                    dscale += dy * unit
                    dshift += dy
                    dy *= scale
                    store((dy - _mean(dy, share) - unit * _mean(dy * unit, share)) * factor, dx, row, 0)
                store(dscale + load(zero, own, 0, 0), own, 0, 0)
                store(dshift + load(zero, own, 1, 0), own, 1, 0)

    return forward, backward


class Mask(NamedTuple):
    """A ReLU and one draw of dropout, as the kernels take them."""

    relu: bool = False
    seed: int = 0
    threshold: int = 0
    boost: float = 1.0

    @classmethod
    def drawn(cls, relu: bool, dropout: float) -> "Mask":
        return cls(relu, int(torch.randint(2**31 - 1, ())), *dropout_constants(dropout)) if dropout else cls(relu)

    def backward(self, grad: Tensor, gate: Tensor | None) -> Tensor:
        """The gradient before it. ``gate`` is positive where ReLU was active."""
        if gate is None and not self.threshold:
            return grad
        if torch.is_grad_enabled():  # a second derivative is wanted, and the kernel records none
            return grad * self._on_kernel(torch.ones_like(grad), gate)
        return self._on_kernel(grad, gate)

    def _on_kernel(self, grad: Tensor, gate: Tensor | None) -> Tensor:
        dx = new_output(grad)
        _masked(matrix(grad), ABSENT if gate is None else matrix(gate), False, *self[1:], ABSENT, matrix(dx))
        return dx


class Rowwise(torch.autograd.Function):
    """``dropout(relu(layer_norm(x))) + add`` on a matrix."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor | None, shift: Tensor, relu: bool, dropout: float, add: Tensor | None
    ) -> Tensor:
        ctx.mask, out = Mask.drawn(relu, dropout), new_output(x)
        last = ABSENT if add is None else matrix(add), matrix(out)
        if scale is None:
            _masked(matrix(x), ABSENT, *ctx.mask, *last)
        else:  # the second holds each row's mean and 1 / deviation
            ctx.norm = np.array([scale.numpy(), shift.numpy()]), np.empty((len(x), 2), np.float32)
            _kernels(x.shape[1])[0](matrix(x), *ctx.norm, *ctx.mask, *last)
        ctx.save_for_backward(reference.rowwise_kept(x, out, scale, relu, add), scale, shift)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, shift = ctx.saved_tensors
        last = None, None, grad if ctx.needs_input_grad[5] else None
        if scale is None:
            return ctx.mask.backward(grad, x), None, None, *last
        if torch.is_grad_enabled():
            return *reference.rowwise_gradients(ctx.mask.backward(grad, None), x, scale, shift, ctx.mask.relu), *last
        dx, dnorm = new_output(grad), np.zeros((thread_count(), 2, grad.shape[1]), np.float32)
        _kernels(grad.shape[1])[1](matrix(x), *ctx.norm, *ctx.mask, matrix(grad), matrix(dx), dnorm)
        return dx, *map(torch.from_numpy, dnorm.sum(0)), *last
