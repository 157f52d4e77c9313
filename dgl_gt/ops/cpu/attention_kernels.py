# mypy: allow-untyped-defs
"""The three passes of sparse attention. No tensor of size pairs x width exists, and no two threads write one row.

A kernel is compiled for a head shape. It holds a group of heads of one node in a single vector, so each pair costs a
few loads and multiply-adds. The forward pass saves each row's log-sum-exp. The backward pass recomputes the
probabilities from it, in one pass by destination (dq) and one by source (dk, dv). Each pass takes the dot products
in one loop and the exponentials in another, because the processor overlaps short iterations far better than long ones.

Edge features stay narrow. ``q . (e W)`` is ``(W q) . e``, and the weighted sum of ``e W`` is that of ``e``, times
``W``. So the maps are applied once a row, and a pair costs F multiply-adds a head.

Vectors are ``wide`` (heads x D), ``narrow`` (heads), ``short`` (F) or ``small`` (F x heads).
"""

import functools
from typing import NamedTuple

import numba
import numpy as np

from dgl_gt._runtime.jit import Kernel, kernel
from dgl_gt.ops.cpu import simd
from dgl_gt.ops.cpu.simd import fold, group_sums, load, prefetch, spread, store, tile, zeros

RUN = 1024  # pairs added up in registers before they join a row's total, which bounds rounding error in hubs
_AHEAD = 8  # pairs between a prefetch and its use
_ROWS_AHEAD = 4  # the same for a row's own vectors. Amid scattered reads, the processor does not foresee them
_SHORT_RUN = 16  # in the backward pass, pairs whose rows stay in the first cache between two loops over them


class Kernels(NamedTuple):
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
def kernels(
    group: int, head_dim: int, element: str, has_kinds: bool, clamped: bool, has_bias: bool, edge_width: int
) -> Kernels:
    """A thread's ``scratch`` has ``RUN`` rows for pairs, and after them room for two small vectors."""
    lanes, scale, unscale, has_edges = group * head_dim, head_dim**-0.5, head_dim**0.5, edge_width > 0
    short_lanes, small_lanes = max(edge_width, 1), max(edge_width, 1) * group
    constants = group, head_dim, element, int(has_kinds), int(clamped), int(has_bias), edge_width
    three, tables = f"{element}[:, :], " * 3, "f4[:, :], " * 4
    shared = f"i8[::1], i8[::1], i4[::1], u1[::1], i4[::1], {tables}f4, i8, i8, f4, f4[:, :, ::1], {three}f4[:, :]"

    @kernel(f"void({shared}, {element}[:, :])", *constants)
    def forward(
        bounds, indptr, indices, kinds, slots, kind_scale, bias, edges, maps, clamp, seed, threshold, boost, scratch,
        q, k, v, lse, out,
    ):  # fmt: skip
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow, scores = zeros(lanes), zeros(group), scratch[part]
            if has_edges:
                short, small = zeros(short_lanes), zeros(small_lanes)
            for head in range(0, heads, group):
                at = head * head_dim
                for i in range(bounds[part], bounds[part + 1]):
                    start, stop = indptr[i], indptr[i + 1]
                    prefetch(wide, q, i + _ROWS_AHEAD, at)
                    prefetch(wide, out, i + _ROWS_AHEAD, at)
                    query = load(wide, q, i, at)
                    top, total, mixed = narrow - np.inf, narrow, wide
                    if has_edges:
                        for f in range(edge_width):
                            store(group_sums(query * load(wide, maps, f, at), narrow), scores, RUN, f * group)
                        edge_query = load(small, scores, RUN, 0)
                    for run in range(start, stop, RUN):
                        end, previous_top = min(run + RUN, stop), top
                        for e in range(run, end):
                            soon = np.uint64(min(e + _AHEAD, last))
                            prefetch(wide, k, indices[soon], at)
                            key = load(wide, k, indices[np.uint64(e)], at)
                            if has_kinds:
                                key *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                            score = group_sums(query * key, narrow)
                            if has_edges:
                                prefetch(short, edges, slots[soon], 0)
                                edge = spread(load(short, edges, slots[np.uint64(e)], 0), small)
                                score += fold(edge_query * edge, narrow)
                            if has_bias:
                                score += load(narrow, bias, slots[np.uint64(e)], head) * unscale
                            score *= scale
                            if clamped:
                                score = simd.minimum(simd.maximum(score, -clamp), clamp)
                            store(score, scores, e - run, 0)
                            top = simd.maximum(top, score)
                        run_total, run_mixed = narrow, wide
                        if has_edges:
                            run_edges = small
                        for e in range(run, end):
                            prefetch(wide, v, indices[np.uint64(min(e + _AHEAD, last))], at)
                            j = indices[np.uint64(e)]
                            weight = simd.exp(load(narrow, scores, e - run, 0) - top)
                            run_total += weight
                            if threshold:
                                weight *= simd.keep_mask(narrow, seed, i, j * heads + head, threshold)
                            run_mixed += spread(weight, wide) * load(wide, v, j, at)
                            if has_edges:
                                edge = spread(load(short, edges, slots[np.uint64(e)], 0), small)
                                run_edges += tile(weight, small) * edge
                        if has_edges:
                            store(run_edges, scores, RUN, 0)
                            for f in range(edge_width):
                                amount = spread(load(narrow, scores, RUN, f * group), wide)
                                run_mixed += amount * load(wide, maps, edge_width + f, at)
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

    sums = "f4[:, :, ::1], f4[:, :, ::1], f4[:, :], f4[:, :], i8"

    @kernel(f"void({shared}, f4[:, :], f4[:, :], {three}{sums})", *constants)
    def by_destination(
        bounds, indptr, indices, kinds, slots, kind_scale, bias, edges, maps, clamp, seed, threshold, boost, scratch,
        q, k, v, lse, deltas, mapped, grad, out, dq, dkinds, dmaps, dbias, dedges, shared_slots,
    ):  # fmt: skip
        """For the pass by source it leaves ``deltas``, and in ``mapped`` each row's query and gradient by the maps."""
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow, dots = zeros(lanes), zeros(group), scratch[part]
            if has_kinds:
                dkind = dkinds[part]
            if has_edges:
                short, small, dmap = zeros(short_lanes), zeros(small_lanes), dmaps[part]
            for head in range(0, heads, group):
                at, mapped_at = head * head_dim, 2 * head * edge_width
                for i in range(bounds[part], bounds[part + 1]):
                    for own in (q, grad, out, dq):
                        prefetch(wide, own, i + _ROWS_AHEAD, at)
                    query, dout, row_lse = load(wide, q, i, at), load(wide, grad, i, at), load(narrow, lse, i, head)
                    delta = group_sums(dout * load(wide, out, i, at), narrow)
                    store(delta, deltas, i, head)
                    dquery, keep, stop = wide, narrow + 1, indptr[i + 1]
                    if has_edges:
                        for f in range(edge_width):
                            column = mapped_at + f * group
                            store(group_sums(query * load(wide, maps, f, at), narrow), mapped, i, column)
                            dot = group_sums(dout * load(wide, maps, edge_width + f, at), narrow)
                            store(dot, mapped, i, column + small_lanes)
                        edge_query = load(small, mapped, i, mapped_at)
                        edge_grad = load(small, mapped, i, mapped_at + small_lanes)
                        by_score, by_weight = small, small
                    for run in range(indptr[i], stop, _SHORT_RUN):
                        end = min(run + _SHORT_RUN, stop)
                        for e in range(run, end):
                            j, soon = indices[np.uint64(e)], np.uint64(min(e + _AHEAD, last))
                            prefetch(wide, k, indices[soon], at)
                            prefetch(wide, v, indices[soon], at)
                            key = load(wide, k, j, at)
                            if has_kinds:
                                key *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                            dot = group_sums(query * key, narrow)
                            grad_dot = group_sums(dout * load(wide, v, j, at), narrow)
                            if has_edges:
                                prefetch(short, edges, slots[soon], 0)
                                prefetch(short, dedges, slots[soon], 0)
                                edge = spread(load(short, edges, slots[np.uint64(e)], 0), small)
                                dot += fold(edge_query * edge, narrow)
                                grad_dot += fold(edge_grad * edge, narrow)
                            if has_bias:
                                dot += load(narrow, bias, slots[np.uint64(e)], head) * unscale
                            store(dot, dots, e - run, 0)
                            store(grad_dot, dots, e - run, group)
                        for e in range(run, end):
                            j = indices[np.uint64(e)]
                            if threshold:
                                keep = simd.keep_mask(narrow, seed, i, j * heads + head, threshold) * boost
                            weight, ddot = _gradients(dots, e - run, group, row_lse, delta, keep, scale, clamp, clamped)
                            step = spread(ddot, wide) * load(wide, k, j, at)
                            if has_kinds:
                                kind = kinds[np.uint64(e)]
                                store(load(wide, dkind, kind, at) + step * query, dkind, kind, at)
                                step *= load(wide, kind_scale, kind, at)
                            dquery += step
                            if has_bias:
                                slot = slots[np.uint64(e)]
                                if slot >= shared_slots:
                                    store(ddot * unscale, dbias, slot, head)
                            if has_edges:
                                slot, ddots, weights = slots[np.uint64(e)], tile(ddot, small), tile(weight, small)
                                edge = spread(load(short, edges, slot, 0), small)
                                by_score += ddots * edge
                                by_weight += weights * edge
                                if slot >= shared_slots:
                                    dedge = group_sums(ddots * edge_query + weights * edge_grad, short)
                                    store(dedge + load(short, dedges, slot, 0), dedges, slot, 0)
                    if has_edges:
                        store(by_score, dots, RUN, 0)
                        store(by_weight, dots, RUN, small_lanes)
                        for f in range(edge_width):
                            amount = spread(load(narrow, dots, RUN, f * group), wide)
                            dquery += amount * load(wide, maps, f, at)
                            store(load(wide, dmap, f, at) + amount * query, dmap, f, at)
                            amount = spread(load(narrow, dots, RUN, small_lanes + f * group), wide)
                            store(load(wide, dmap, edge_width + f, at) + amount * dout, dmap, edge_width + f, at)
                    store(dquery, dq, i, at)

    @kernel(f"void({shared}, f4[:, :], f4[:, :], {three})", *constants)
    def by_source(
        bounds, indptr, indices, kinds, slots, kind_scale, bias, edges, maps, clamp, seed, threshold, boost, scratch,
        q, k, v, lse, deltas, mapped, grad, dk, dv,
    ):  # fmt: skip
        heads, last = lse.shape[1], len(indices) - 1
        for part in numba.prange(len(bounds) - 1):
            wide, narrow, dots = zeros(lanes), zeros(group), scratch[part]
            if has_edges:
                short, small = zeros(short_lanes), zeros(small_lanes)
            for head in range(0, heads, group):
                at, mapped_at = head * head_dim, 2 * head * edge_width
                for j in range(bounds[part], bounds[part + 1]):
                    for own in (k, v, dk, dv):
                        prefetch(wide, own, j + _ROWS_AHEAD, at)
                    dkey, dvalue, keep, stop = wide, wide, narrow + 1, indptr[j + 1]
                    for run in range(indptr[j], stop, _SHORT_RUN):
                        end, key, value = min(run + _SHORT_RUN, stop), load(wide, k, j, at), load(wide, v, j, at)
                        for e in range(run, end):
                            i, ahead = indices[np.uint64(e)], np.uint64(min(e + _AHEAD, last))
                            soon = indices[ahead]
                            prefetch(wide, q, soon, at)
                            prefetch(wide, grad, soon, at)
                            prefetch(narrow, lse, soon, head)
                            prefetch(narrow, deltas, soon, head)
                            query = load(wide, q, i, at)
                            if has_kinds:
                                query *= load(wide, kind_scale, kinds[np.uint64(e)], at)
                            dot = group_sums(query * key, narrow)
                            grad_dot = group_sums(load(wide, grad, i, at) * value, narrow)
                            if has_edges:
                                prefetch(short, edges, slots[ahead], 0)
                                prefetch(small, mapped, soon, mapped_at)
                                prefetch(small, mapped, soon, mapped_at + small_lanes)
                                edge = spread(load(short, edges, slots[np.uint64(e)], 0), small)
                                dot += fold(load(small, mapped, i, mapped_at) * edge, narrow)
                                grad_dot += fold(load(small, mapped, i, mapped_at + small_lanes) * edge, narrow)
                            if has_bias:
                                dot += load(narrow, bias, slots[np.uint64(e)], head) * unscale
                            store(dot, dots, e - run, 0)
                            store(grad_dot, dots, e - run, group)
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

    return Kernels(forward, by_destination, by_source)
