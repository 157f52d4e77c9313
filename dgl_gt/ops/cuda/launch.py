"""Launching a kernel over the segments of a pattern."""

import math

import torch
import triton
from torch import Tensor

from dgl_gt.ops.cuda.partition import partition

# Triton 3.9 warns unless the choice of fused multiply-add is stated.
LAUNCH_OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}

# A tile has at most 8 numbers for each of a program's 128 threads, unless one head is wider than that. It has fewer
# lanes than threads: Triton then loads a lane's indices in the threads that use them.
_TILE = 1024
_MAX_LANES = 64

# The decorator of a pass's kernel: one compilation serves graphs of every size.
row_kernel = triton.jit(do_not_specialize=["num_segments", "threshold", "shared_slots"])


def packed(x: Tensor | None) -> Tensor | None:
    """An optional tensor, contiguous."""
    return None if x is None else x.contiguous()


class Launch:
    """One pass over the pattern ``indptr, indices``, for rows of ``num_heads`` heads of width ``head_dim``.

    ``half_tile`` is for a kernel that keeps many tiles in registers, and ``edge_width`` for one with tiles that wide.
    """

    def __init__(
        self,
        indptr: Tensor,
        indices: Tensor,
        num_heads: int,
        head_dim: int,
        half_tile: bool = False,
        edge_width: int = 0,
    ) -> None:
        self.segments, self.hubs, self.num_slots = partition(indptr)
        self.indices = indices.contiguous()
        block = triton.next_power_of_2(max(head_dim, 1))
        widest = triton.next_power_of_2(max(block, edge_width))
        lanes = min(max((_TILE // 2 if half_tile else _TILE) // widest, 1), _MAX_LANES)
        heads = math.gcd(num_heads, lanes)  # a power of two that divides H, so no lane is spent on padding H
        self.tile = {"H": num_heads, "D": head_dim, "ROWS": lanes // heads, "HEADS": heads, "BLOCK": block}
        self.num_batches = triton.cdiv(len(self.segments), lanes // heads)
        self.num_programs = self.num_batches * (num_heads // heads)

    def buffers(self, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """An output, and float32 room for its hubs' partial results. Neither is initialised."""
        new = self.segments.new_empty
        return new(shape, dtype=dtype), new((self.num_slots, *shape[1:]), dtype=torch.float32)

    def run(self, kernel: triton.KernelInterface, **arguments: Tensor | float | None) -> None:
        """Launch ``kernel`` with the pattern, the tile's shape and its own ``arguments``."""
        if self.num_programs == 0:
            return
        with torch.cuda.device_of(self.segments):
            kernel[(self.num_programs,)](
                self.segments, len(self.segments), self.indices, **arguments, **self.tile, **LAUNCH_OPTIONS
            )
