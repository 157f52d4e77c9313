# mypy: allow-untyped-defs
"""Plain attention on tiles. A vector holds one number for each of a tile's 16 rows, so no lanes are ever added up.

A tile's own operands are transposed into a thread's scratch, ``[H x D, 16]`` each. A ``block`` is the piece of one that
stays in registers while a run of columns passes: a head's share, or without AVX-512 a part of that.
"""

import functools
import math

import numba
import numpy as np

from dgl_gt._runtime.jit import Kernel, compiles_for, kernel
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.simd import add_outer, dots, load, prefetch, store, tile, where_bits, zeros
from dgl_gt.ops.cpu.tiles import ROWS

_RUN = 32  # columns whose rows stay in the first cache
_NEVER = -1e30  # the score of a pair that is not there


def scratch_for(threads: int, heads: int, head_dim: int) -> np.ndarray:
    """Room for a run's scores and their gradients, five operands, and two numbers a head. It starts on a cache line."""
    rows = 2 * _RUN + 5 * heads * head_dim + 2 * heads
    flat = np.empty((threads * rows + 1) * ROWS, np.float32)
    return flat[-flat.ctypes.data % 64 // 4 :][: threads * rows * ROWS].reshape(threads, rows, ROWS)


@numba.njit(error_model="numpy")
def _transpose(x, rows, own, first, back):
    """Copy these rows of ``x`` into the columns of ``own`` from its row ``first`` on, or ``back``."""
    for lane in range(ROWS):
        row, at = np.uint64(rows[lane] if rows[lane] >= 0 else rows[0]), np.uint64(first)
        if not back:
            for column in range(np.uint64(x.shape[1])):
                own[at + column, lane] = x[row, column]
        elif rows[lane] >= 0:
            for column in range(np.uint64(x.shape[1])):
                x[row, column] = own[at + column, lane]


@simd.inlined
def _head_dots(block, own, source, target, x, columns, run, end, at, head_dim, piece):
    """Multiply a head's share of an operand with that of each column's row of ``x``, into ``own[target:]``."""
    row = zeros(ROWS)
    for done in range(0, head_dim, piece):
        operand = load(block, own, source + at + done, 0)
        for e in range(run, end):
            total = dots(operand, row, x, columns[np.uint64(e)], at + done)
            store(total + load(row, own, target + e - run, 0) if done else total, own, target + e - run, 0)


@simd.inlined
def _weighted_sum(block, own, weights, x, columns, run, end, at):
    """A piece of the columns' rows of ``x``, added up with each of the tile's rows' weights."""
    total = block
    for e in range(run, end):
        total = add_outer(total, load(zeros(ROWS), own, weights + e - run, 0), x, columns[np.uint64(e)], at)
    return total


@functools.cache
def kernels(head_dim: int) -> tuple[Kernel, Kernel]:
    room = 256 if compiles_for("avx512f") else 64  # the numbers that half of the registers hold
    piece = head_dim if room == 256 else next((size for size in (4, 5, 3) if head_dim % size == 0), head_dim)
    step = 2 ** int(math.log2(min(ROWS, room / head_dim)))  # so many of a tile's rows fit there
    lanes, step_lanes, pair_lanes, scale = piece * ROWS, step * head_dim, 2 * head_dim, head_dim**-0.5
    shared = "i8[::1], i4[:, ::1], i8[:, ::1], i4[::1], u2[::1], f4[:, :, ::1]" + ", f4[:, :]" * 5

    @kernel(f"void({shared})", head_dim, room)
    def forward(bounds, rows, spans, columns, masks, scratch, q, k, v, lse, out):
        heads, width = lse.shape[1], q.shape[1]
        queries, sums, tops, totals = 2 * _RUN, 2 * _RUN + width, 2 * _RUN + 2 * width, 2 * _RUN + 2 * width + heads
        for part in numba.prange(len(bounds) - 1):
            block, row, own = zeros(lanes), zeros(ROWS), scratch[part]
            for number in range(bounds[part], bounds[part + 1]):
                _transpose(q, rows[number], own, queries, False)
                for at in range(sums, totals + heads):
                    store(row + (_NEVER if tops <= at < totals else 0), own, at, 0)
                for run in range(spans[number, 0], spans[number, 1], _RUN):
                    end, last = min(run + _RUN, spans[number, 1]), spans[number, 1] - 1
                    for head in range(heads):
                        at = head * head_dim
                        top = previous = load(row, own, tops + head, 0)
                        _head_dots(block, own, queries, 0, k, columns, run, end, at, head_dim, piece)
                        for e in range(run, end):
                            soon = columns[np.uint64(min(e + _RUN, last))]
                            prefetch(zeros(head_dim), k, soon, at)
                            prefetch(zeros(head_dim), v, soon, at)
                            score = where_bits(masks[np.uint64(e)], load(row, own, e - run, 0) * scale, _NEVER)
                            store(score, own, e - run, 0)
                            top = simd.maximum(top, score)
                        fade = simd.exp(previous - top)
                        total = load(row, own, totals + head, 0) * fade
                        for e in range(run, end):
                            weight = where_bits(masks[np.uint64(e)], simd.exp(load(row, own, e - run, 0) - top), 0)
                            store(weight, own, e - run, 0)
                            total += weight
                        for d in range(at, at + head_dim, piece):
                            mixed = _weighted_sum(block, own, 0, v, columns, run, end, d)
                            store(load(block, own, sums + d, 0) * tile(fade, block) + mixed, own, sums + d, 0)
                        store(top, own, tops + head, 0)
                        store(total, own, totals + head, 0)
                for head in range(heads):
                    at, total = sums + head * head_dim, load(row, own, totals + head, 0)
                    for d in range(at, at + head_dim, piece):
                        store(load(block, own, d, 0) * tile(1 / total, block), own, d, 0)
                    store(load(row, own, tops + head, 0) + simd.log(total), own, tops + head, 0)
                _transpose(out, rows[number], own, sums, True)
                _transpose(lse, rows[number], own, tops, True)

    @kernel(f"void({shared}, f4[:, :], f4[:, :], f4[:, :], f4[:, :], f4[:, :, ::1])", head_dim, room)
    def backward(bounds, rows, spans, columns, masks, scratch, q, k, v, lse, deltas, grad, dq, dk, dv, all_sums):
        """For one head. It adds to ``dk`` and ``dv`` by way of each thread's sums, which start and end as zeros.

        For those it keeps the tile's queries and gradients untransposed too, at ``plain_at``, padded with zeros.
        """
        q_at, grad_at, dq_at, plain_at = 2 * _RUN, 2 * _RUN + head_dim, 2 * _RUN + pair_lanes, 2 * _RUN + 3 * head_dim
        lse_at = plain_at + pair_lanes
        for part in numba.prange(len(bounds) - 1):
            block, row, head, some_rows = zeros(lanes), zeros(ROWS), zeros(head_dim), zeros(step_lanes)
            own, sums = scratch[part], all_sums[part]
            for number in range(bounds[part], bounds[part + 1]):
                for x, at in ((q, q_at), (grad, grad_at), (lse, lse_at), (deltas, lse_at + 1)):
                    _transpose(x, rows[number], own, at, False)
                for lane in range(ROWS):
                    i = rows[number, lane]
                    store(load(head, q, i, 0) if i >= 0 else head, own, plain_at, lane * head_dim)
                    store(load(head, grad, i, 0) if i >= 0 else head, own, plain_at + head_dim, lane * head_dim)
                for at in range(dq_at, plain_at):
                    store(row, own, at, 0)
                for run in range(spans[number, 0], spans[number, 1], _RUN):
                    end, last = min(run + _RUN, spans[number, 1]), spans[number, 1] - 1
                    _head_dots(block, own, q_at, 0, k, columns, run, end, 0, head_dim, piece)
                    _head_dots(block, own, grad_at, _RUN, v, columns, run, end, 0, head_dim, piece)
                    top, delta = load(row, own, lse_at, 0), load(row, own, lse_at + 1, 0)
                    for e in range(run, end):
                        soon = columns[np.uint64(min(e + _RUN, last))]
                        prefetch(head, k, soon, 0)
                        prefetch(head, v, soon, 0)
                        prefetch(zeros(pair_lanes), sums, soon, 0)
                        weight = simd.exp(simd.minimum(load(row, own, e - run, 0) * scale - top, 0))
                        weight = where_bits(masks[np.uint64(e)], weight, 0)
                        store(weight * (load(row, own, _RUN + e - run, 0) - delta) * scale, own, e - run, 0)
                        store(weight, own, _RUN + e - run, 0)
                    for d in range(0, head_dim, piece):
                        total = _weighted_sum(block, own, 0, k, columns, run, end, d)
                        store(total + load(block, own, dq_at + d, 0), own, dq_at + d, 0)
                    for weights, at in ((0, 0), (_RUN, head_dim)):  # for dk, and for dv
                        for lane in range(0, ROWS, step):
                            operand = load(some_rows, own, plain_at + at, lane * head_dim)
                            for e in range(run, end):
                                j, share = columns[np.uint64(e)], dots(operand, head, own, weights + e - run, lane)
                                store(load(head, sums, j, at) + share, sums, j, at)
                _transpose(dq, rows[number], own, dq_at, True)
        for j in numba.prange(len(k)):
            key, value = load(zeros(head_dim), dk, j, 0), load(zeros(head_dim), dv, j, 0)
            for each in range(len(all_sums)):
                found = all_sums[each]
                key, value = key + load(key, found, j, 0), value + load(key, found, j, head_dim)
                store(zeros(pair_lanes), found, j, 0)
            store(key, dk, j, 0)
            store(value, dv, j, 0)

    return forward, backward
