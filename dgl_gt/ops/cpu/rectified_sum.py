# mypy: allow-untyped-defs
"""``y_i = sum_j w_ij relu(x_j + e_ij W)`` with each message in registers. The backward pass forms it again."""

import functools
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import Kernel, kernel, thread_count
from dgl_gt.graph.pattern import Pattern
from dgl_gt.ops import reference
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.arrays import matrix, new_output, row_bounds
from dgl_gt.ops.cpu.simd import load, store, zeros

MAX_WIDTH = 512
_NO_WEIGHTS = np.empty(0, np.float32)


@simd.inlined
def _message(start, edges, slot, edge_map):
    for f in range(np.uint64(len(edge_map))):
        start += edges[slot, f] * load(start, edge_map, f, 0)
    return start


@functools.cache
def _kernels(width: int) -> tuple[Kernel, Kernel]:
    shared = "i8[::1], i8[::1], i4[::1], i4[::1], f4[::1], f4[:, :], f4[:, :], f4[:, :], f4[:, :]"

    @kernel(f"void({shared})", width)
    def forward(bounds, indptr, indices, slots, weights, x, edges, edge_map, out):
        for part in numba.prange(len(bounds) - 1):
            for i in range(bounds[part], bounds[part + 1]):
                total = zeros(width)
                for pair in range(indptr[i], indptr[i + 1]):
                    message = _message(load(total, x, indices[pair], 0), edges, np.uint64(slots[pair]), edge_map)
                    total += simd.maximum(message, 0) * (weights[pair] if len(weights) else np.float32(1))
                store(total, out, i, 0)

    @kernel(f"void({shared}, f4[:, :], f4[:, :], f4[:, :, ::1], i8)", width)
    def backward(bounds, indptr, indices, slots, weights, x, edges, edge_map, grad, dx, dedges, dmaps, shared_slots):
        """One pass by source."""
        for part in numba.prange(len(bounds) - 1):
            dmap = dmaps[part]
            for j in range(bounds[part], bounds[part + 1]):
                total = zeros(width)
                for pair in range(indptr[j], indptr[j + 1]):
                    slot = np.uint64(slots[pair])
                    active = simd.greater(_message(load(total, x, j, 0), edges, slot, edge_map), 0)
                    step = active * load(total, grad, indices[pair], 0)
                    step *= weights[pair] if len(weights) else np.float32(1)
                    total += step
                    for f in range(np.uint64(len(edge_map))):
                        store(load(total, dmap, f, 0) + edges[slot, f] * step, dmap, f, 0)
                        if slots[pair] >= shared_slots:
                            dedges[slot, f] = simd.first(simd.group_sums(step * load(total, edge_map, f, 0), zeros(1)))
                store(total, dx, j, 0)

    return forward, backward


def _arrays(pattern: Pattern) -> tuple[np.ndarray, ...]:
    assert pattern.slots is not None
    starts, weights = pattern.indptr.numpy(), _NO_WEIGHTS if pattern.weights is None else pattern.weights.numpy()
    return row_bounds(starts), starts, pattern.indices.numpy(), pattern.slots.numpy(), weights


class RectifiedSum(torch.autograd.Function):
    """On float32 matrices. ``columns`` is the transpose of ``rows``."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: Tensor, edge_map: Tensor, rows: Pattern, columns: Pattern) -> Tensor:
        ctx.save_for_backward(x, edges, edge_map)
        ctx.rows, ctx.columns, out = rows, columns, new_output(x, rows.num_rows, x.shape[1])
        _kernels(x.shape[1])[0](*_arrays(rows), *map(matrix, (x, edges, edge_map, out)))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, edges, edge_map = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted, and the kernel records none
            plain = functools.partial(reference.rectified_sum, ctx.rows)
            return *torch.func.vjp(plain, x, edges, edge_map)[1](grad), None, None
        dx, dedges, dmaps = new_output(x), x.new_zeros(edges.shape), x.new_zeros(thread_count(), *edge_map.shape)
        matrices = map(matrix, (x, edges, edge_map, grad, dx, dedges))
        _kernels(x.shape[1])[1](*_arrays(ctx.columns), *matrices, dmaps.numpy(), ctx.rows.shared_slots)
        return dx, dedges, dmaps.sum(0), None, None
