# mypy: allow-untyped-defs
"""Products of a tall matrix and a small one, for AVX-512 and AVX2.

A layer's ``[N, 64] @ [64, 64]`` is too narrow for a BLAS to repay its packing, and its bias, ReLU, dropout and
residual are further passes over memory. These kernels read each operand once and apply those on the way.
"""

import functools
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import Kernel, compiles_for, kernel, thread_count
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.arrays import ABSENT, matrix, new_output
from dgl_gt.ops.cpu.rowwise import Mask
from dgl_gt.ops.cpu.simd import load, store, zeros

_BLOCK = 64  # rows that stay in the cache while all output columns are made from them
_MAX_WIDTH = 512
_MIN_ROWS = 512
_AVX2_WIDTH, _AVX2_FLOATS = 128, 2**19  # its products are no faster than torch's, so it gains only on memory
_PLAIN = ABSENT, ABSENT, *Mask()


def beats_torch(rows: int, width: int) -> bool:
    """Whether a product with this output shape is faster here than in torch."""
    if rows < _MIN_ROWS or width % 16 or not 0 < width <= _MAX_WIDTH:
        return False
    return compiles_for("avx512f") or (width <= _AVX2_WIDTH and rows * width >= _AVX2_FLOATS and compiles_for("avx2"))


@simd.inlined
def _four_rows(start, a, rows, b, column, first, last):
    """``start + a[rows, first:last] @ b[first:last, column:]``."""
    r0, r1, r2, r3 = rows
    s0 = s1 = s2 = s3 = start
    for inner in range(np.uint64(first), np.uint64(last)):
        shared = load(start, b, inner, column)
        s0 += a[r0, inner] * shared
        s1 += a[r1, inner] * shared
        s2 += a[r2, inner] * shared
        s3 += a[r3, inner] * shared
    return s0, s1, s2, s3


@simd.inlined
def _store_rows(sums, rows, column, add, out):
    (s0, s1, s2, s3), (r0, r1, r2, r3) = sums, rows
    if len(add):
        s0 += load(s0, add, r0, column)
        s1 += load(s0, add, r1, column)
        s2 += load(s0, add, r2, column)
        s3 += load(s0, add, r3, column)
    store(s0, out, r0, column)
    store(s1, out, r1, column)
    store(s2, out, r2, column)
    store(s3, out, r3, column)


@simd.inlined
def _rows_from(row, stop):
    """Four rows. Past the end, the last row is computed again."""
    last = stop - 1
    return np.uint64(row), np.uint64(min(row + 1, last)), np.uint64(min(row + 2, last)), np.uint64(min(row + 3, last))


@functools.cache
def _kernels(panel: int) -> tuple[Kernel, Kernel]:
    @kernel("void(f4[:, :], f4[:, :], f4[:, :], f4[:, :], b1, i8, i8, f4, f4[:, :])", panel)
    def product(x, weight, bias, add, relu, seed, threshold, boost, out):
        count, width = out.shape
        for block in numba.prange((count + _BLOCK - 1) // _BLOCK):
            stop = min((block + 1) * _BLOCK, count)
            for column in range(0, width, panel):
                start = load(zeros(panel), bias, 0, column) if len(bias) else zeros(panel)
                for row in range(block * _BLOCK, stop, 4):
                    rows = _rows_from(row, stop)
                    s0, s1, s2, s3 = _four_rows(start, x, rows, weight, column, 0, len(weight))
                    if relu:
                        s0, s1 = simd.maximum(s0, 0), simd.maximum(s1, 0)
                        s2, s3 = simd.maximum(s2, 0), simd.maximum(s3, 0)
                    if threshold:
                        s0 = s0 * simd.keep_mask(s0, seed, rows[0], column, threshold) * boost
                        s1 = s1 * simd.keep_mask(s0, seed, rows[1], column, threshold) * boost
                        s2 = s2 * simd.keep_mask(s0, seed, rows[2], column, threshold) * boost
                        s3 = s3 * simd.keep_mask(s0, seed, rows[3], column, threshold) * boost
                    _store_rows((s0, s1, s2, s3), rows, column, add, out)

    @kernel("void(f4[:, :], f4[:, :], f4[:, :], f4[:, :, ::1])", panel)
    def weight_gradient(x, x_transposed, grad, sums):
        """Each thread's share of ``x^T grad`` and, in a last row, of the column sums of ``grad``."""
        (features, count), threads = x_transposed.shape, len(sums)
        for thread in numba.prange(threads):
            own, stop = sums[thread], count * (thread + 1) // threads
            for first in range(count * thread // threads, stop, _BLOCK):
                last = min(first + _BLOCK, stop)
                for column in range(0, grad.shape[1], panel):
                    total = zeros(panel)
                    for row in range(first, last):
                        total += load(total, grad, row, column)
                    store(total + load(total, own, features, column), own, features, column)
                    for row in range(0, features, 4):
                        if column == 0:  # a quarter of the next block's lines here, since it is read across its rows
                            for soon in range(last + row // 4 % 4, min(last + _BLOCK, stop), 4):
                                simd.prefetch(zeros(1), x, soon, row)
                        rows = _rows_from(row, features)
                        found = _four_rows(zeros(panel), x_transposed, rows, grad, column, first, last)
                        _store_rows(found, rows, column, own, own)

    return product, weight_gradient


def _kernels_for(width: int) -> tuple[Kernel, Kernel]:
    return _kernels(64 if width % 64 == 0 and compiles_for("avx512f") else 16)


def _product(x: np.ndarray, right: np.ndarray, like: Tensor, *rest: Any) -> Tensor:
    """``rest`` is the bias, the residual and the ``Mask``."""
    out = new_output(like, len(x), right.shape[1])
    _kernels_for(right.shape[1])[0](x, right, *rest, out.numpy())
    return out


class Linear(torch.autograd.Function):
    """``dropout(relu(x W^T + bias)) + add`` on matrices, with ``relu`` or ``add`` but not both.

    Small steps use NumPy, whose calls cost a fraction of torch's.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, add: Tensor | None, relu: bool, dropout: float
    ) -> Tensor:
        extras = ABSENT if bias is None else bias.contiguous().numpy()[None], ABSENT if add is None else matrix(add)
        ctx.mask = Mask.drawn(relu, dropout)
        out = _product(matrix(x), weight.numpy().T.copy(), x, *extras, *ctx.mask)
        ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, gate = ctx.saved_tensors
        wants_x, _, wants_bias, wants_add = ctx.needs_input_grad[:4]
        grad, last = ctx.mask.backward(outer.contiguous(), gate), (outer if wants_add else None, None, None)
        if torch.is_grad_enabled():  # a second derivative is wanted, and the kernels record none
            return grad @ weight, grad.T @ x, grad.sum(0) if wants_bias else None, *last
        inputs, grads, dx = matrix(x), grad.numpy(), None
        sums = np.zeros((thread_count(), inputs.shape[1] + 1, grads.shape[1]), np.float32)
        _kernels_for(grads.shape[1])[1](inputs, inputs.T, grads, sums)
        total = functools.reduce(np.add, sums)
        if wants_x:
            dx = _product(grads, matrix(weight), x, *_PLAIN) if beats_torch(*inputs.shape) else grad @ weight
        dbias = torch.from_numpy(total[-1].copy()) if wants_bias else None
        return dx, torch.from_numpy(total[:-1].T.copy()), dbias, *last
