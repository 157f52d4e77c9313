# mypy: allow-untyped-defs
"""Fused sparse attention on the CPU. No tensor of size pairs x width exists, and no two threads write one row.

A kernel is compiled for a head shape. It holds a group of heads of one node in a single vector, so each pair costs a
few loads and multiply-adds. The forward pass saves each row's log-sum-exp. The backward pass recomputes the
probabilities from it, in one sweep by destination (dq) and one by source (dk, dv).
"""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt.jit import Kernel, kernel, split_evenly, thread_count
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.arrays import ABSENT, dropout_constants, matrix
from dgl_gt.ops.cpu.simd import group_sums, load, prefetch, spread, store, zeros

_LANES = 128  # the widest group of heads whose queries and sums fit in registers
_AHEAD = 8  # pairs between a prefetch and its use
_ROW_COST = 4  # a row's fixed cost, in pairs
_RUN = 1024  # pairs added up in registers before they join a row's total, which bounds rounding error in hubs
_NO_KINDS = np.empty(0, np.uint8)


class _Kernels(NamedTuple):
    forward: Kernel
    by_destination: Kernel
    by_source: Kernel


@simd.inlined
def _pair_gradients(dot, grad_dot, lse, delta, keep, scale, clamp, clamped):
    """A pair's probability after dropout, and the gradient of its dot product."""
    score = dot * scale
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
    shared = f"i8[::1], i8[::1], i4[::1], u1[::1], f4[:, :], f4, i8, i8, f4, {f'{element}[:, :], ' * 3}f4[:, :]"

    @kernel(f"void({shared}, {element}[:, :], f4[:, :, ::1])", *constants)
    def forward(bounds, indptr, indices, kinds, kind_scale, clamp, seed, threshold, boost, q, k, v, lse, out, scratch):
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

    @kernel(f"void({shared}, f4[:, :], {f'{element}[:, :], ' * 3}f4[:, :, ::1])", *constants)
    def by_destination(
        bounds, indptr, indices, kinds, kind_scale, clamp, seed, threshold, boost, q, k, v, lse, deltas, grad, out, dq, dkinds
    ):  # fmt: skip
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow, dkind = zeros(lanes), zeros(group), dkinds[part]
            for head in range(0, heads, group):
                at = head * head_dim
                for i in range(bounds[part], bounds[part + 1]):
                    query, dout, row_lse = load(wide, q, i, at), load(wide, grad, i, at), load(narrow, lse, i, head)
                    delta = group_sums(dout * load(wide, out, i, at), narrow)
                    store(delta, deltas, i, head)
                    dquery, keep = wide, narrow + 1
                    for e in range(indptr[i], indptr[i + 1]):
                        j, soon = indices[np.uint64(e)], indices[np.uint64(min(e + _AHEAD, last))]
                        prefetch(wide, k, soon, at)
                        prefetch(wide, v, soon, at)
                        key = scaled = load(wide, k, j, at)
                        if has_kinds:
                            scaled = key * load(wide, kind_scale, kinds[np.uint64(e)], at)
                        if threshold:
                            keep = simd.keep_mask(narrow, seed, i, j * heads + head, threshold) * boost
                        dot, grad_dot = (
                            group_sums(query * scaled, narrow),
                            group_sums(dout * load(wide, v, j, at), narrow),
                        )
                        ddot = spread(
                            _pair_gradients(dot, grad_dot, row_lse, delta, keep, scale, clamp, clamped)[1], wide
                        )
                        dquery += ddot * scaled
                        if has_kinds:
                            kind = kinds[np.uint64(e)]
                            store(load(wide, dkind, kind, at) + ddot * key * query, dkind, kind, at)
                    store(dquery, dq, i, at)

    @kernel(f"void({shared}, f4[:, :], {f'{element}[:, :], ' * 3})", *constants)
    def by_source(bounds, indptr, indices, kinds, kind_scale, clamp, seed, threshold, boost, q, k, v, lse, deltas, grad, dk, dv):  # fmt: skip
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow = zeros(lanes), zeros(group)
            for head in range(0, heads, group):
                at = head * head_dim
                for j in range(bounds[part], bounds[part + 1]):
                    key, value = load(wide, k, j, at), load(wide, v, j, at)
                    dkey, dvalue, keep = wide, wide, narrow + 1
                    for e in range(indptr[j], indptr[j + 1]):
                        i, soon = indices[np.uint64(e)], indices[np.uint64(min(e + _AHEAD, last))]
                        prefetch(wide, q, soon, at)
                        prefetch(wide, grad, soon, at)
                        prefetch(narrow, lse, soon, head)
                        prefetch(narrow, deltas, soon, head)
                        query, dout = load(wide, q, i, at), load(wide, grad, i, at)
                        if has_kinds:
                            query *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                        if threshold:
                            keep = simd.keep_mask(narrow, seed, i, j * heads + head, threshold) * boost
                        dot, grad_dot = group_sums(query * key, narrow), group_sums(dout * value, narrow)
                        row_lse, delta = load(narrow, lse, i, head), load(narrow, deltas, i, head)
                        weight, ddot = _pair_gradients(dot, grad_dot, row_lse, delta, keep, scale, clamp, clamped)
                        dkey += spread(ddot, wide) * query
                        dvalue += spread(weight, wide) * dout
                    store(dkey, dk, j, at)
                    store(dvalue, dv, j, at)

    return _Kernels(forward, by_destination, by_source)


def _group(heads: int, head_dim: int) -> int:
    return max(size for size in range(1, heads + 1) if heads % size == 0 and (size * head_dim <= _LANES or size == 1))


def _select(q: Tensor, kinds: Tensor | None, clamp: float) -> _Kernels:
    element = "u2" if q.dtype == torch.bfloat16 else "f4"
    return _kernels(_group(*q.shape[1:]), q.shape[2], element, kinds is not None, math.isfinite(clamp))


def _sweep(indptr: Tensor, indices: Tensor, kinds: Tensor | None) -> tuple[np.ndarray, ...]:
    """A pattern's arrays, after the rows of each thread."""
    starts = indptr.numpy()
    bounds = split_evenly(starts + np.arange(0, _ROW_COST * len(starts), _ROW_COST), thread_count())
    return bounds, starts, indices.numpy(), _NO_KINDS if kinds is None else kinds.numpy()


def _settings(kind_scale: Tensor | None, clamp: float, dropout: float, seed: Tensor) -> tuple[object, ...]:
    return ABSENT if kind_scale is None else matrix(kind_scale), clamp, int(seed), *dropout_constants(dropout)


def forward(
    q: Tensor, k: Tensor, v: Tensor, indptr: Tensor, indices: Tensor, kinds: Tensor | None,
    kind_scale: Tensor | None, clamp: float, dropout: float, seed: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The output ``[R, H, D]`` and the log-sum-exp ``[R, H]``."""
    out, lse = q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)
    scratch = np.empty((thread_count(), _RUN, _group(*q.shape[1:])), np.float32)
    _select(q, kinds, clamp).forward(
        *_sweep(indptr, indices, kinds),
        *_settings(kind_scale, clamp, dropout, seed),
        *map(matrix, (q, k, v, lse, out)),
        scratch,
    )
    return out, lse


def backward(
    grad: Tensor, out: Tensor, lse: Tensor, q: Tensor, k: Tensor, v: Tensor,
    indptr: Tensor, indices: Tensor, kinds: Tensor | None, t_indptr: Tensor, t_indices: Tensor, t_kinds: Tensor | None,
    kind_scale: Tensor | None, clamp: float, dropout: float, seed: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of ``q``, ``k``, ``v`` and ``kind_scale``."""
    kernels = _select(q, kinds, clamp)
    dq, dk, dv = (x.new_empty(x.shape) for x in (q, k, v))
    dkinds = lse.new_zeros(thread_count(), 0 if kind_scale is None else len(kind_scale), *q.shape[1:])
    shared = *_settings(kind_scale, clamp, dropout, seed), *map(matrix, (q, k, v, lse, torch.empty_like(lse), grad))
    kernels.by_destination(*_sweep(indptr, indices, kinds), *shared, matrix(out), matrix(dq), dkinds.flatten(2).numpy())
    kernels.by_source(*_sweep(t_indptr, t_indices, t_kinds), *shared, matrix(dk), matrix(dv))
    return dq, dk, dv, lse.new_empty(0) if kind_scale is None else dkinds.sum(0)
