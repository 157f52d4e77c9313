"""Attention within each graph of a batch, on the tile kernels. All tiles of a graph share one range of columns."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dgl_gt._runtime.jit import compiles_for
from dgl_gt.graph.build import offsets_of, owners_of, ranges
from dgl_gt.ops.cpu.arrays import new_output
from dgl_gt.ops.cpu.attention import TILED_DIM, backward_on_tiles, forward_on_tiles
from dgl_gt.ops.cpu.tiles import ROWS, Tiles

_MOST_NODES = 2**13  # of a graph. Each tile reads all its keys and values, so they must stay in the cache
_LEAST_PAIRS = 2**18  # fewer do not repay a compilation


def beats_torch(sizes: Tensor, head_dim: int) -> bool:
    """Whether graphs of these sizes are faster here than in torch."""
    suits = 0 < head_dim <= TILED_DIM and int(sizes.square().sum()) >= _LEAST_PAIRS
    return suits and int(sizes.max()) <= _MOST_NODES and compiles_for("avx2")


def tiles_for(sizes: Tensor, queries: slice) -> Tiles:
    """The tiles of these consecutive queries."""
    columns = offsets_of(sizes)
    start, stop, _ = queries.indices(int(columns[-1]))
    rows = columns.clamp(start, stop) - start
    counts, width = (rows.diff() + ROWS - 1) // ROWS, int(columns[-1])
    owners = owners_of(counts)
    members = (rows[owners] + ROWS * ranges(torch.zeros_like(counts), counts))[:, None] + torch.arange(ROWS)
    members = members.masked_fill(members >= rows[owners + 1, None], -1).int()
    spans = torch.stack([columns[owners], columns[owners + 1]], 1).numpy()
    every = np.arange(width, dtype=np.int32), np.full(width, 2**ROWS - 1, np.uint16)
    return Tiles(members.numpy(), spans, *every)


class DenseAttention(torch.autograd.Function):
    """On float32 ``[N, H, D]``, with the tiles from ``tiles_for``."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, tiles: Tiles) -> Tensor:
        out, lse = new_output(q), q.new_empty(q.shape[:2])
        forward_on_tiles(tiles, q, k, v, lse, out)
        ctx.tiles = tiles
        ctx.save_for_backward(q, k, v, lse, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, lse, out = ctx.saved_tensors
        dq, dk, dv = new_output(q), new_output(k).zero_(), new_output(v).zero_()
        backward_on_tiles(ctx.tiles, q, k, v, lse, torch.linalg.vecdot(grad, out), grad, dq, dk, dv)
        return dq, dk, dv, None
