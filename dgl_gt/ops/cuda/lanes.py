"""What the programs of every pass share: finding their work, and reading and writing rows.

A program holds a tile ``[ROWS * HEADS, BLOCK]``. Each line of it is a *lane*: one head of one segment, padded from D to
BLOCK numbers. All lanes take one pair a step, so short rows fill a program as well as long ones do, and a step sums
nothing across lanes. Values that belong to a whole lane have shape ``[ROWS * HEADS, 1]``.
"""

import triton
import triton.language as tl


@triton.jit
def find_heads(
    lane: tl.tensor, H: tl.constexpr, D: tl.constexpr, HEADS: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's batch of segments, and for the given lanes: head, columns of a row, and which are not padding."""
    groups = H // HEADS
    head = tl.program_id(0) % groups * HEADS + lane % HEADS
    within = tl.arange(0, BLOCK)[None, :]
    return (tl.program_id(0) // groups).to(tl.int64), head, head * D + within, within < D


@triton.jit
def find_work(
    segments: tl.tensor,
    num_segments: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Each lane's segment (row, start, length, slot), head and columns, and masks of the lanes and numbers in use."""
    lane = tl.arange(0, ROWS * HEADS)[:, None]
    batch, head, columns, unpadded = find_heads(lane, H, D, HEADS, BLOCK)
    segment = batch * ROWS + lane // HEADS
    used = segment < num_segments
    fields = segments + segment * 4
    row = tl.load(fields, used, 0)
    start = tl.load(fields + 1, used, 0)
    length = tl.load(fields + 2, used, 0).to(tl.int32)
    slot = tl.load(fields + 3, used, 0)
    return row, start, length, slot, head, columns, used, used & unpadded


@triton.jit
def load_pair(values: tl.tensor, start: tl.tensor, length: tl.tensor, step: tl.tensor) -> tl.tensor:
    """The entry of ``values [P]`` for each lane's pair at ``step``; zero past the end of its segment."""
    return tl.load(values + start + step, step < length, 0)


@triton.jit
def load_row(matrix: tl.tensor, row: tl.tensor, stride: tl.tensor, columns: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """``matrix[row, columns]`` as float32; zero where masked."""
    return tl.load(matrix + row.to(tl.int64) * stride + columns, mask, 0.0).to(tl.float32)


@triton.jit
def store_row(
    out: tl.tensor,
    partial: tl.tensor,
    row: tl.tensor,
    slot: tl.tensor,
    width: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
    value: tl.tensor,
) -> None:
    """Write a segment's result: to ``out[row]`` if it is the whole row, else to ``partial[slot]``."""
    tl.store(out + row * width + columns, value.to(out.dtype.element_ty), mask & (slot < 0))
    tl.store(partial + slot * width + columns, value, mask & (slot >= 0))
