# mypy: allow-untyped-defs
"""Fused sparse attention on the CPU. No tensor of size pairs x width exists, and no two threads write one row.

A kernel is compiled for a head shape. It holds a group of heads of one node in a single vector, so each pair costs a
few loads and multiply-adds. The forward pass saves each row's log-sum-exp. The backward pass recomputes the
probabilities from it, in one pass by destination (dq) and one by source (dk, dv). Each pass takes the dot products
in one loop and the exponentials in another, because the processor overlaps short iterations far better than long ones.
"""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import Kernel, kernel, split_evenly, thread_count
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.arrays import ABSENT, dropout_constants, matrix, new_output
from dgl_gt.ops.cpu.simd import group_sums, load, prefetch, spread, store, zeros
from dgl_gt.ops.operands import Csr, Scoring

_LANES = 128  # the widest group of heads whose queries and sums fit in registers
_AHEAD = 8  # pairs between a prefetch and its use
_ROW_COST = 4  # a row's fixed cost, in pairs
_RUN = 1024  # pairs added up in registers before they join a row's total, which bounds rounding error in hubs
_SHORT_RUN = 16  # in the backward pass, pairs whose rows stay in the first cache between two loops over them
_NO_KINDS = np.empty(0, np.uint8)


class _Kernels(NamedTuple):
    forward: Kernel
    by_destination: Kernel
    by_source: Kernel


@simd.inlined
def _gradients(dots, pair, group, lse, delta, keep, scale, clamp, clamped):
    """A pair's probability after dropout and the gradient of ``q . k``, from ``q . k`` and ``dout . v`` in ``dots``."""
    score, grad_dot = load(lse, dots, pair, 0) * scale, load(lse, dots, pair, group)
    if clamped:
        inside = (1 - simd.greater(score, clamp)) * (1 - simd.greater(-clamp, score))
        probability = simd.exp(simd.minimum(simd.maximum(score, -clamp), clamp) - lse)
        return probability * keep, probability * (grad_dot * keep - delta) * inside * scale
    probability = simd.exp(simd.minimum(score - lse, 0))
    return probability * keep, probability * (grad_dot * keep - delta) * scale


@functools.cache
def _kernels(group: int, head_dim: int, element: str, has_kinds: bool, clamped: bool) -> _Kernels:
    lanes, scale = group * head_dim, head_dim**-0.5
    constants = group, head_dim, element, int(has_kinds), int(clamped)
    three = f"{element}[:, :], " * 3
    shared = f"i8[::1], i8[::1], i4[::1], u1[::1], f4[:, :], f4, i8, i8, f4, f4[:, :, ::1], {three}f4[:, :]"

    @kernel(f"void({shared}, {element}[:, :])", *constants)
    def forward(bounds, indptr, indices, kinds, kind_scale, clamp, seed, threshold, boost, scratch, q, k, v, lse, out):
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow, scores = zeros(lanes), zeros(group), scratch[part]
            for head in range(0, heads, group):
                at = head * head_dim
                for i in range(bounds[part], bounds[part + 1]):
                    start, stop = indptr[i], indptr[i + 1]
                    query = load(wide, q, i, at)
                    top, total, mixed = narrow - np.inf, narrow, wide
                    for run in range(start, stop, _RUN):
                        end, previous_top = min(run + _RUN, stop), top
                        for e in range(run, end):
                            prefetch(wide, k, indices[np.uint64(min(e + _AHEAD, last))], at)
                            key = load(wide, k, indices[np.uint64(e)], at)
                            if has_kinds:
                                key *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                            score = group_sums(query * key, narrow) * scale
                            if clamped:
                                score = simd.minimum(simd.maximum(score, -clamp), clamp)
                            store(score, scores, e - run, 0)
                            top = simd.maximum(top, score)
                        run_total, run_mixed = narrow, wide
                        for e in range(run, end):
                            prefetch(wide, v, indices[np.uint64(min(e + _AHEAD, last))], at)
                            j = indices[np.uint64(e)]
                            weight = simd.exp(load(narrow, scores, e - run, 0) - top)
                            run_total += weight
                            if threshold:
                                weight *= simd.keep_mask(narrow, seed, i, j * heads + head, threshold)
                            run_mixed += spread(weight, wide) * load(wide, v, j, at)
                        if run == start:
                            total, mixed = run_total, run_mixed
                        else:
                            fade = simd.exp(previous_top - top)
                            total, mixed = total * fade + run_total, mixed * spread(fade, wide) + run_mixed
                    if stop > start:
                        store(mixed * spread(boost / total, wide), out, i, at)
                        store(top + simd.log(total), lse, i, head)
                    else:
                        store(wide, out, i, at)
                        store(narrow, lse, i, head)

    @kernel(f"void({shared}, f4[:, :], {three}f4[:, :, ::1])", *constants)
    def by_destination(
        bounds, indptr, indices, kinds, kind_scale, clamp, seed, threshold, boost, scratch, q, k, v, lse,
        deltas, grad, out, dq, dkinds,
    ):  # fmt: skip
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow, dots, dkind = zeros(lanes), zeros(group), scratch[part], dkinds[part]
            for head in range(0, heads, group):
                at = head * head_dim
                for i in range(bounds[part], bounds[part + 1]):
                    query, dout, row_lse = load(wide, q, i, at), load(wide, grad, i, at), load(narrow, lse, i, head)
                    delta = group_sums(dout * load(wide, out, i, at), narrow)
                    store(delta, deltas, i, head)
                    dquery, keep, stop = wide, narrow + 1, indptr[i + 1]
                    for run in range(indptr[i], stop, _SHORT_RUN):
                        end = min(run + _SHORT_RUN, stop)
                        for e in range(run, end):
                            j, soon = indices[np.uint64(e)], indices[np.uint64(min(e + _AHEAD, last))]
                            prefetch(wide, k, soon, at)
                            prefetch(wide, v, soon, at)
                            key = load(wide, k, j, at)
                            if has_kinds:
                                key *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                            store(group_sums(query * key, narrow), dots, e - run, 0)
                            store(group_sums(dout * load(wide, v, j, at), narrow), dots, e - run, group)
                        for e in range(run, end):
                            j = indices[np.uint64(e)]
                            if threshold:
                                keep = simd.keep_mask(narrow, seed, i, j * heads + head, threshold) * boost
                            _, ddot = _gradients(dots, e - run, group, row_lse, delta, keep, scale, clamp, clamped)
                            step = spread(ddot, wide) * load(wide, k, j, at)
                            if has_kinds:
                                kind = kinds[np.uint64(e)]
                                store(load(wide, dkind, kind, at) + step * query, dkind, kind, at)
                                step *= load(wide, kind_scale, kind, at)
                            dquery += step
                    store(dquery, dq, i, at)

    @kernel(f"void({shared}, f4[:, :], {three})", *constants)
    def by_source(
        bounds, indptr, indices, kinds, kind_scale, clamp, seed, threshold, boost, scratch, q, k, v, lse,
        deltas, grad, dk, dv,
    ):  # fmt: skip
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow, dots = zeros(lanes), zeros(group), scratch[part]
            for head in range(0, heads, group):
                at = head * head_dim
                for j in range(bounds[part], bounds[part + 1]):
                    dkey, dvalue, keep, stop = wide, wide, narrow + 1, indptr[j + 1]
                    for run in range(indptr[j], stop, _SHORT_RUN):
                        end, key, value = min(run + _SHORT_RUN, stop), load(wide, k, j, at), load(wide, v, j, at)
                        for e in range(run, end):
                            i, soon = indices[np.uint64(e)], indices[np.uint64(min(e + _AHEAD, last))]
                            prefetch(wide, q, soon, at)
                            prefetch(wide, grad, soon, at)
                            prefetch(narrow, lse, soon, head)
                            prefetch(narrow, deltas, soon, head)
                            query = load(wide, q, i, at)
                            if has_kinds:
                                query *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                            store(group_sums(query * key, narrow), dots, e - run, 0)
                            store(group_sums(load(wide, grad, i, at) * value, narrow), dots, e - run, group)
                        for e in range(run, end):
                            i = indices[np.uint64(e)]
                            if threshold:
                                keep = simd.keep_mask(narrow, seed, i, j * heads + head, threshold) * boost
                            row_lse, delta = load(narrow, lse, i, head), load(narrow, deltas, i, head)
                            weight, ddot = _gradients(dots, e - run, group, row_lse, delta, keep, scale, clamp, clamped)
                            query = load(wide, q, i, at)
                            if has_kinds:
                                query *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                            dkey += spread(ddot, wide) * query
                            dvalue += spread(weight, wide) * load(wide, grad, i, at)
                    store(dkey, dk, j, at)
                    store(dvalue, dv, j, at)

    return _Kernels(forward, by_destination, by_source)


def _group(heads: int, head_dim: int) -> int:
    return max(size for size in range(1, heads + 1) if heads % size == 0 and (size * head_dim <= _LANES or size == 1))


def _select(q: Tensor, scoring: Scoring) -> _Kernels:
    element, scaled = "u2" if q.dtype == torch.bfloat16 else "f4", scoring.kind_scale is not None
    return _kernels(_group(*q.shape[1:]), q.shape[2], element, scaled, math.isfinite(scoring.clamp))


def _arguments(q: Tensor, pattern: Csr, scoring: Scoring) -> tuple[object, ...]:
    """What every kernel takes first: the rows of each thread, the pattern, the options and each thread's scratch."""
    starts, kinds = pattern.indptr.numpy(), _NO_KINDS if pattern.kinds is None else pattern.kinds.numpy()
    bounds = split_evenly(starts + np.arange(0, _ROW_COST * len(starts), _ROW_COST, dtype=np.int64), thread_count())
    kind_scale = ABSENT if scoring.kind_scale is None else matrix(scoring.kind_scale)
    options = kind_scale, scoring.clamp, int(scoring.seed), *dropout_constants(scoring.dropout)
    scratch = np.empty((thread_count(), _RUN, 2 * _group(*q.shape[1:])), np.float32)
    return bounds, starts, pattern.indices.numpy(), kinds, *options, scratch


def forward(q: Tensor, k: Tensor, v: Tensor, rows: Csr, scoring: Scoring) -> tuple[Tensor, Tensor]:
    """The output ``[R, H, D]`` and the log-sum-exp ``[R, H]``."""
    out, lse = new_output(q), q.new_empty(q.shape[:2], dtype=torch.float32)
    _select(q, scoring).forward(*_arguments(q, rows, scoring), *map(matrix, (q, k, v, lse, out)))
    return out, lse


def backward(
    grad: Tensor, out: Tensor, lse: Tensor, q: Tensor, k: Tensor, v: Tensor, rows: Csr, columns: Csr, scoring: Scoring
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of ``q``, ``k``, ``v`` and ``kind_scale``. ``columns`` is the transposed pattern."""
    kernels, scales, (dq, dk, dv) = _select(q, scoring), scoring.kind_scale, map(new_output, (q, k, v))
    dkinds = lse.new_zeros(thread_count(), 0 if scales is None else len(scales), *q.shape[1:])
    shared = [*map(matrix, (q, k, v, lse, torch.empty_like(lse), grad))]
    kernels.by_destination(*_arguments(q, rows, scoring), *shared, matrix(out), matrix(dq), dkinds.flatten(2).numpy())
    kernels.by_source(*_arguments(q, columns, scoring), *shared, matrix(dk), matrix(dv))
    return dq, dk, dv, lse.new_empty(0) if scales is None else dkinds.sum(0)
