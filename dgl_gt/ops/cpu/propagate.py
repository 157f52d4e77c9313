# mypy: allow-untyped-defs
"""A sparse product with its scaling and its sum, in one pass."""

import functools

import numba
import numpy as np
from torch import Tensor

from dgl_gt._runtime.jit import Kernel, kernel
from dgl_gt.ops.cpu.arrays import ABSENT, matrix, new_output, row_bounds
from dgl_gt.ops.cpu.simd import load_first, prefetch, store_first, zeros

_AHEAD = 1024  # floats between a prefetch and its use, counting a cache line at least for each pair
_ROWS_AHEAD = 8  # the same in rows, for a row's own vectors
_NONE = np.empty(0, np.float32)


@functools.cache
def _kernel(lanes: int, partial: bool) -> Kernel:
    """For rows of whole panels of ``lanes`` columns, or with ``partial`` for any."""
    ahead = _AHEAD // max(lanes, 16)

    @kernel("void(i8[::1], i8[::1], i4[::1], f4[::1], f4[::1], f4[::1], f4[:, :], f4[:, :], f4[:, :])", lanes, partial)
    def product(bounds, indptr, indices, weights, left, right, x, add, out):
        width, last = x.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            for row in range(np.uint64(bounds[part]), np.uint64(bounds[part + 1])):
                for column in range(0, width, lanes):
                    total, count = zeros(lanes), width - column if partial else lanes
                    prefetch(total, out, row + np.uint64(_ROWS_AHEAD), column)
                    if len(add):
                        prefetch(total, add, row + np.uint64(_ROWS_AHEAD), column)
                    for e in range(indptr[row], indptr[row + np.uint64(1)]):
                        soon = np.uint32(indices[np.uint64(min(e + ahead, last))])
                        j, factor = np.uint32(indices[np.uint64(e)]), np.float32(1)
                        prefetch(total, x, soon, column)
                        if partial:  # such a row may straddle two cache lines
                            prefetch(zeros(1), x, soon, column + lanes - 1)
                        if len(right):
                            prefetch(zeros(1), right, soon, 0)
                            factor = right[j]
                        if len(weights):
                            factor *= weights[np.uint64(e)]
                        total += load_first(total, x, j, column, count) * factor
                    if len(left):
                        total *= left[row]
                    if len(add):
                        total += load_first(total, add, row, column, count)
                    store_first(total, out, row, column, count)

    return product


def _kernel_for(width: int) -> Kernel:
    """Few variants serve all widths, since each is compiled."""
    if width % 32 == 0:
        return _kernel(32 if width % 64 else 64, False)
    return _kernel(8 if width <= 8 else 16 if width <= 16 else 32, True)


def forward(x: Tensor, add: Tensor | None, indptr: Tensor, indices: Tensor, *factors: Tensor | None) -> Tensor:
    """``left * (A @ (right * x)) + add`` in float32. ``factors`` are the pairs' weights, ``left`` and ``right``."""
    starts, out = indptr.numpy(), new_output(x, len(indptr) - 1, x.shape[1])
    arrays = (_NONE if each is None else each.numpy() for each in factors)
    dense = matrix(x), ABSENT if add is None else matrix(add), out.numpy()
    _kernel_for(x.shape[1])(row_bounds(starts), starts, indices.numpy(), *arrays, *dense)
    return out
