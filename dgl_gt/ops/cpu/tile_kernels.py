# mypy: allow-untyped-defs
"""Plain attention on tiles. A vector holds one number for each of a tile's 16 rows, so no lanes are ever added up.

A tile's own operands are transposed into a thread's scratch, ``[H x D, 16]`` each. A head's share of one is a
``block``, which stays in registers while a run of columns passes.
"""

import functools

import numba
import numpy as np

from dgl_gt._runtime.jit import Kernel, kernel
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.simd import add_outer, dots, load, prefetch, store, tile, where_bits, zeros
from dgl_gt.ops.cpu.tiles import ROWS

_RUN = 32  # columns whose rows stay in the first cache
_NEVER = -1e30  # the score of a pair that is not there


def scratch_for(threads: int, heads: int, head_dim: int) -> np.ndarray:
    """Room for a run's scores and their gradients, four operands, and two numbers a head. It starts on a cache line."""
    rows = 2 * _RUN + 4 * heads * head_dim + 2 * heads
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


@functools.cache
def kernels(head_dim: int) -> tuple[Kernel, Kernel]:
    lanes, scale = head_dim * ROWS, head_dim**-0.5
    shared = "i8[::1], i4[:, ::1], i8[:, ::1], i4[::1], u2[::1], f4[:, :, ::1]" + ", f4[:, :]" * 5

    @kernel(f"void({shared})", head_dim)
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
                        at, top = head * head_dim, load(row, own, tops + head, 0)
                        query, previous = load(block, own, queries + at, 0), top
                        for e in range(run, end):
                            soon = columns[np.uint64(min(e + _RUN, last))]
                            prefetch(zeros(head_dim), k, soon, at)
                            prefetch(zeros(head_dim), v, soon, at)
                            score = dots(query, row, k, columns[np.uint64(e)], at) * scale
                            score = where_bits(masks[np.uint64(e)], score, _NEVER)
                            store(score, own, e - run, 0)
                            top = simd.maximum(top, score)
                        fade = simd.exp(previous - top)
                        total = load(row, own, totals + head, 0) * fade
                        for e in range(run, end):
                            weight = where_bits(masks[np.uint64(e)], simd.exp(load(row, own, e - run, 0) - top), 0)
                            store(weight, own, e - run, 0)
                            total += weight
                        mixed = block
                        for e in range(run, end):
                            mixed = add_outer(mixed, load(row, own, e - run, 0), v, columns[np.uint64(e)], at)
                        store(load(block, own, sums + at, 0) * tile(fade, block) + mixed, own, sums + at, 0)
                        store(top, own, tops + head, 0)
                        store(total, own, totals + head, 0)
                for head in range(heads):
                    at, total = sums + head * head_dim, load(row, own, totals + head, 0)
                    store(load(block, own, at, 0) * tile(1 / total, block), own, at, 0)
                    store(load(row, own, tops + head, 0) + simd.log(total), own, tops + head, 0)
                _transpose(out, rows[number], own, sums, True)
                _transpose(lse, rows[number], own, tops, True)

    @kernel(f"void({shared}, f4[:, :], f4[:, :], f4[:, :])", head_dim)
    def backward(bounds, rows, spans, columns, masks, scratch, a, b, other_a, other_b, lse, deltas, da, db):
        """Scores are ``a . other_a``, and ``dout . v`` is ``b . other_b``. With a ``db``, the rows are the keys."""
        heads, width, by_source = lse.shape[1], a.shape[1], len(db) > 0
        a_at, b_at, da_at, db_at = 2 * _RUN, 2 * _RUN + width, 2 * _RUN + 2 * width, 2 * _RUN + 3 * width
        lse_at, deltas_at = db_at + width, db_at + width + heads
        for part in numba.prange(len(bounds) - 1):
            block, row, own = zeros(lanes), zeros(ROWS), scratch[part]
            for number in range(bounds[part], bounds[part + 1]):
                _transpose(a, rows[number], own, a_at, False)
                _transpose(b, rows[number], own, b_at, False)
                if not by_source:
                    _transpose(lse, rows[number], own, lse_at, False)
                    _transpose(deltas, rows[number], own, deltas_at, False)
                for at in range(da_at, lse_at):
                    store(row, own, at, 0)
                for run in range(spans[number, 0], spans[number, 1], _RUN):
                    end, last = min(run + _RUN, spans[number, 1]), spans[number, 1] - 1
                    for head in range(heads):
                        at = head * head_dim
                        operand = load(block, own, a_at + at, 0)
                        for e in range(run, end):
                            soon = columns[np.uint64(min(e + _RUN, last))]
                            prefetch(zeros(head_dim), other_a, soon, at)
                            prefetch(zeros(head_dim), other_b, soon, at)
                            store(dots(operand, row, other_a, columns[np.uint64(e)], at), own, e - run, 0)
                        operand = load(block, own, b_at + at, 0)
                        for e in range(run, end):
                            store(dots(operand, row, other_b, columns[np.uint64(e)], at), own, _RUN + e - run, 0)
                        top, delta = load(row, own, lse_at + head, 0), load(row, own, deltas_at + head, 0)
                        for e in range(run, end):
                            if by_source:
                                i = np.uint32(columns[np.uint64(e)])
                                top, delta = row + lse[i, head], row + deltas[i, head]
                            weight = simd.exp(simd.minimum(load(row, own, e - run, 0) * scale - top, 0))
                            weight = where_bits(masks[np.uint64(e)], weight, 0)
                            store(weight * (load(row, own, _RUN + e - run, 0) - delta) * scale, own, e - run, 0)
                            store(weight, own, _RUN + e - run, 0)
                        total = block
                        for e in range(run, end):
                            total = add_outer(total, load(row, own, e - run, 0), other_a, columns[np.uint64(e)], at)
                        store(total + load(block, own, da_at + at, 0), own, da_at + at, 0)
                        if by_source:
                            total = block
                            for e in range(run, end):
                                weight = load(row, own, _RUN + e - run, 0)
                                total = add_outer(total, weight, other_b, columns[np.uint64(e)], at)
                            store(total + load(block, own, db_at + at, 0), own, db_at + at, 0)
                _transpose(da, rows[number], own, da_at, True)
                if by_source:
                    _transpose(db, rows[number], own, db_at, True)

    return forward, backward
