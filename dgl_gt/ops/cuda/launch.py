"""Launching a kernel over the segments of a pattern."""

import functools
import math

import torch
import triton
from torch import Tensor

from dgl_gt.ops.cuda.partition import partition

# Triton 3.9 warns unless the choice of fused multiply-add is stated.
LAUNCH_OPTIONS = {"enable_fp_fusion": True}

# What a warp of 32 threads holds of a tile, unless one head is wider. It has fewer lanes than threads: Triton then
# loads a lane's indices in the threads that use them.
_TILE = 256
_MAX_LANES = 16

# The decorator of a pass's kernel: one compilation serves graphs of every size.
row_kernel = triton.jit(do_not_specialize=["num_segments", "threshold", "shared_slots"])


def packed(x: Tensor | None) -> Tensor | None:
    """An optional tensor, contiguous."""
    return None if x is None else x.contiguous()


def padded(width: int) -> int:
    """The next power of two. Triton's own function for it costs as much as a small kernel."""
    return 1 << max(width - 1, 0).bit_length()


@functools.cache
def _tile(num_heads: int, head_dim: int, has_kinds: bool, edge_width: int) -> dict[str, int]:
    """One warp a program is fastest, since its rows end together. With kinds, each program also writes a partial sum.

    Kinds and edge features keep more tiles in registers, so theirs are half the size.
    """
    widest = padded(max(head_dim, edge_width))
    warps = 4 if has_kinds else min(max(widest // _TILE, 1), 4)
    lanes = min(max(warps * (_TILE // 2 if has_kinds or edge_width else _TILE) // widest, 1), warps * _MAX_LANES)
    heads = math.gcd(num_heads, lanes)  # a power of two that divides H, so no lane is spent on padding H
    shape = {"H": num_heads, "D": head_dim, "ROWS": lanes // heads, "HEADS": heads, "BLOCK": padded(head_dim)}
    return shape | {"num_warps": warps} | LAUNCH_OPTIONS


class Launch:
    """One pass over the pattern ``indptr, indices``, for rows of ``num_heads`` heads of width ``head_dim``."""

    def __init__(
        self,
        indptr: Tensor,
        indices: Tensor,
        num_heads: int,
        head_dim: int,
        has_kinds: bool = False,
        edge_width: int = 0,
    ) -> None:
        self.segments, self.hubs, self.num_slots = partition(indptr)
        self.indices, self.tile = indices.contiguous(), _tile(num_heads, head_dim, has_kinds, edge_width)
        self.num_batches = -(-self.segments.shape[0] // self.tile["ROWS"])
        self.num_programs = self.num_batches * (num_heads // self.tile["HEADS"])

    def buffers(self, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """An output, and float32 room for its hubs' partial results. Neither is initialised."""
        new = self.segments.new_empty
        return new(shape, dtype=dtype), new((self.num_slots, *shape[1:]), dtype=torch.float32)

    def run(self, kernel: triton.KernelInterface, **arguments: Tensor | float | None) -> None:
        """Launch ``kernel`` with the pattern, the tile's shape and its own ``arguments``."""
        if self.num_programs == 0:
            return
        with torch.cuda.device_of(self.segments):
            kernel[(self.num_programs,)](self.segments, self.segments.shape[0], self.indices, **arguments, **self.tile)
