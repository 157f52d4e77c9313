"""Attention within each graph of a batch, on the tile kernels. All tiles of a graph share one range of columns."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_gt._runtime.jit import has_avx512
from dgl_gt.graph.build import offsets_of, owners_of, ranges
from dgl_gt.ops.cpu.arrays import new_output
from dgl_gt.ops.cpu.attention import TILED_DIM, on_tiles
from dgl_gt.ops.cpu.tiles import ROWS, Tiles

_MOST_NODES = 2**13  # of a graph. Each tile reads all its keys and values, so they must stay in the cache
_LEAST_PAIRS = 2**18  # fewer do not repay a compilation


def beats_torch(sizes: Tensor, head_dim: int) -> bool:
    """Whether graphs of these sizes are faster here than in torch."""
    suits = 0 < head_dim <= TILED_DIM and int(sizes.square().sum()) >= _LEAST_PAIRS
    return suits and int(sizes.max()) <= _MOST_NODES and has_avx512()


def _full_tiles(rows: Tensor, columns: Tensor) -> Tiles:
    """For graphs that start at these offsets among the rows and among the columns."""
    counts, width = (rows.diff() + ROWS - 1) // ROWS, int(columns[-1])
    owners = owners_of(counts)
    members = (rows[owners] + ROWS * ranges(torch.zeros_like(counts), counts))[:, None] + torch.arange(ROWS)
    members = members.masked_fill(members >= rows[owners + 1, None], -1).int()
    spans = torch.stack([columns[owners], columns[owners + 1]], 1).numpy()
    every = np.arange(width, dtype=np.int32), np.full(width, 2**ROWS - 1, np.uint16)
    return Tiles(members.numpy(), spans, *every, np.zeros(1, np.int64), np.empty(0, np.int32))


def tiles_for(sizes: Tensor, rows: slice) -> tuple[Tiles, Tiles]:
    """The tiles of these consecutive queries, and those of all keys."""
    keys = offsets_of(sizes)
    start, stop, _ = rows.indices(int(keys[-1]))
    queries = keys.clamp(start, stop) - start
    return _full_tiles(queries, keys), _full_tiles(keys, queries)


class DenseAttention(torch.autograd.Function):
    """On float32 ``[N, H, D]``, with the tiles from ``tiles_for``."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, by_query: Tiles, by_key: Tiles) -> Tensor:
        out, lse = new_output(q), q.new_empty(q.shape[:2])
        on_tiles(0, by_query, q, k, v, lse, out)
        ctx.tiles = by_query, by_key
        ctx.save_for_backward(q, k, v, lse, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (q, k, v, lse, out), (by_query, by_key) = ctx.saved_tensors, ctx.tiles
        (dq, dk, dv), deltas = map(new_output, (q, k, v)), torch.linalg.vecdot(grad, out)
        on_tiles(1, by_query, q, grad, k, v, lse, deltas, dq, None)
        on_tiles(1, by_key, k, v, q, grad, lse, deltas, dk, dv)
        return dq, dk, dv, None, None
