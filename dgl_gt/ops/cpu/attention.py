"""Fused sparse attention on the CPU: choosing the kernels, and dealing the rows out to threads."""

import math

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import thread_count
from dgl_gt.graph.pattern import Pattern
from dgl_gt.ops.cpu import tile_kernels
from dgl_gt.ops.cpu.arrays import ABSENT, dropout_constants, matrix, new_output, row_bounds
from dgl_gt.ops.cpu.attention_kernels import RUN, Kernels, kernels
from dgl_gt.ops.cpu.tiles import Tiles, tiles_of
from dgl_gt.ops.operands import Csr, Scoring

_LANES = 128  # the widest group of heads whose queries and sums fit in registers
TILED_DIM = 32  # the widest head of which a tile's rows fit in registers
_TILE_SUMS = 2**26  # the threads' sums may hold this many numbers, or twice those of dk and dv
_GAP = 32  # unused rows after a thread's scratch, so that it shares no cache line with the next
_NO_KINDS, _NO_SLOTS = np.empty(0, np.uint8), np.empty(0, np.int32)
_NO_SUMS = np.empty((0, 0, 0), np.float32)


def _group(heads: int, head_dim: int) -> int:
    return max(size for size in range(1, heads + 1) if heads % size == 0 and (size * head_dim <= _LANES or size == 1))


def _select(q: Tensor, scoring: Scoring) -> tuple[Kernels, tuple[object, ...]]:
    """The kernels, and what each takes after the pattern: the tables, the options and each thread's scratch."""
    (_, heads, head_dim), edge_width, maps = q.shape, scoring.edge_width, scoring.edge_maps
    group, element = _group(heads, max(head_dim, edge_width)), "u2" if q.dtype == torch.bfloat16 else "f4"
    variant = scoring.kind_scale is not None, math.isfinite(scoring.clamp), scoring.bias is not None, edge_width
    tables = scoring.kind_scale, scoring.bias, scoring.edges, None if maps is None else maps.flatten(0, 1)
    options = scoring.clamp, int(scoring.seed), *dropout_constants(scoring.dropout)
    scratch = np.empty((thread_count(), RUN + edge_width + _GAP, 2 * group), np.float32)
    return kernels(group, head_dim, element, *variant), (*map(_optional, tables), *options, scratch)


def _optional(x: Tensor | None) -> np.ndarray:
    return ABSENT if x is None else matrix(x)


def _tiles(pattern: Csr, others: Tensor, scoring: Scoring) -> Tiles | None:
    """The pattern's tiles, where attention is plain. ``others`` has a row for each of its columns."""
    is_plain = not scoring.dropout and scoring.clamp == math.inf and all(x is None for x in scoring.learned)
    suits = is_plain and others.dtype == torch.float32 and others.shape[2] <= TILED_DIM
    return tiles_of(pattern.indptr, pattern.indices, len(others)) if suits else None


def _pattern(pattern: Csr | Pattern) -> tuple[np.ndarray, ...]:
    """The rows of each thread, and the pattern's arrays."""
    starts, kinds = pattern.indptr.numpy(), _NO_KINDS if pattern.kinds is None else pattern.kinds.numpy()
    slots = _NO_SLOTS if pattern.slots is None else pattern.slots.numpy()
    return row_bounds(starts), starts, pattern.indices.numpy(), kinds, slots


def forward_on_tiles(tiles: Tiles, q: Tensor, *others: Tensor) -> None:
    """``others`` are k and v, and lse and out, whose tiled rows are written."""
    scratch = tile_kernels.scratch_for(thread_count(), *q.shape[1:])
    tile_kernels.kernels(q.shape[2])[0](*tiles.by_thread(thread_count()), scratch, *map(matrix, (q, *others)))


def backward_on_tiles(tiles: Tiles, q: Tensor, k: Tensor, *others: Tensor) -> None:
    """``others`` are v, lse, deltas and grad; dq, whose tiled rows are written; and dk and dv, which are added to."""
    heads, head_dim = q.shape[1:]
    threads = min(thread_count(), max(2 * heads, _TILE_SUMS // (2 * len(k) * head_dim)))
    shared = *tiles.by_thread(threads), tile_kernels.scratch_for(threads, 1, head_dim)
    sums = new_output(k, threads, len(k), 2 * head_dim).zero_().numpy()
    by_head = [matrix(x).reshape(len(x), heads, -1).swapaxes(0, 1) for x in (q, k, *others)]
    for operands in zip(*by_head, strict=True):
        tile_kernels.kernels(head_dim)[1](*shared, *operands, sums)


def forward(q: Tensor, k: Tensor, v: Tensor, rows: Csr, scoring: Scoring) -> tuple[Tensor, Tensor]:
    """The output ``[R, H, D]`` and the log-sum-exp ``[R, H]``."""
    out, lse = new_output(q), q.new_empty(q.shape[:2], dtype=torch.float32)
    (chosen, options), tiles = _select(q, scoring), _tiles(rows, k, scoring)
    rest = None if tiles is None else tiles.rest
    chosen.forward(*_pattern(rows if rest is None else rest), *options, *map(matrix, (q, k, v, lse, out)))
    if tiles:
        forward_on_tiles(tiles, q, k, v, lse, out)
    return out, lse


def backward(
    grad: Tensor, out: Tensor, lse: Tensor, q: Tensor, k: Tensor, v: Tensor, rows: Csr, columns: Csr, scoring: Scoring
) -> tuple[Tensor, ...]:
    """The gradients of ``q``, ``k``, ``v`` and ``scoring.learned`` (empty if absent). ``columns`` is the transpose."""
    (chosen, options), (dq, dk, dv) = _select(q, scoring), map(new_output, (q, k, v))
    scales, bias, edges, maps = scoring.learned
    dkinds, dmaps = (None if x is None else x.new_zeros(thread_count(), *x.shape) for x in (scales, maps))
    by_thread = [_NO_SUMS if x is None else x.flatten(-2).flatten(1, -2).numpy() for x in (dkinds, dmaps)]
    dbias, dedges = (None if x is None else new_output(x).zero_() for x in (bias, edges))
    mapped = None if edges is None else new_output(lse, len(q), 2 * q.shape[1] * edges.shape[1])
    shared = [*options, *map(_optional, (q, k, v, lse, deltas := torch.empty_like(lse), mapped, grad))]
    sums = *by_thread, _optional(dbias), _optional(dedges), scoring.shared_slots
    tiles = _tiles(rows, k, scoring)
    rest = None if tiles is None else tiles.rest
    chosen.by_destination(*_pattern(rows if rest is None else rest), *shared, matrix(out), matrix(dq), *sums)
    chosen.by_source(*_pattern(columns if rest is None else rest.transposed), *shared, matrix(dk), matrix(dv))
    if tiles:
        backward_on_tiles(tiles, q, k, v, lse, deltas, grad, dq, dk, dv)
    dkinds, dmaps = (None if x is None else x.sum(0) for x in (dkinds, dmaps))
    return dq, dk, dv, *(lse.new_empty(0) if x is None else x for x in (dkinds, dbias, dedges, dmaps))
