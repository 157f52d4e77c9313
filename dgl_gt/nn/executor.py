"""How layers are run: on all rows at once in training, and block by block in prediction.

A layer that takes a graph chooses patterns, and computes what all columns need. It hands the rest to ``by_rows``, as a
module that takes a pattern and the rows' inputs. Only this file loops over blocks.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgl_gt.graph.pattern import ALL
from dgl_gt.graph.structure import Neighborhoods, Structure
from dgl_gt.memory import IN_ORDER, allocate


@dataclass(frozen=True)
class Blocks:
    """At most ``rows`` rows at a time, and at most ``pairs`` pairs of a k-hop pattern unless one row has more."""

    rows: int
    pairs: int = 2**25
    on_rows: Callable[[int], None] | None = None

    def slices(self, count: int, pattern: object) -> Iterator[slice]:
        """Consecutive blocks that cover ``count`` rows."""
        ends = pattern.sizes().numpy().cumsum() if isinstance(pattern, Neighborhoods) else None
        pairs, start = self.pairs // (1 + getattr(pattern, "slotted", False)), 0  # a slot is as large as an index
        while start < count:
            stop = min(start + self.rows, count)
            if ends is not None:
                fitting = np.searchsorted(ends, pairs + (ends[start - 1] if start else 0), side="right")
                stop = min(stop, max(start + 1, int(fitting)))
            yield slice(start, stop)
            start = stop


_BLOCKS: ContextVar[Blocks | None] = ContextVar("blocks", default=None)


@contextlib.contextmanager
def in_blocks(blocks: Blocks) -> Iterator[None]:
    """Run this thread's layers in blocks, without gradients."""
    token = _BLOCKS.set(blocks)
    try:
        with torch.no_grad():
            yield
    finally:
        _BLOCKS.reset(token)


def current_blocks() -> Blocks | None:
    """The blocks in force, if any."""
    return None if torch.is_grad_enabled() or torch.compiler.is_compiling() else _BLOCKS.get()


def by_rows(layer: Callable[..., Tensor], *inputs: Any, overwrite: Tensor | None = None, **whole: Any) -> Tensor:
    """``layer(*inputs, **whole)``, where row ``i`` of the result reads only row ``i`` of each of ``inputs``.

    Those are tensors, None, or first a pattern. A module runs in blocks if it has the attribute ``blockwise = True``.
    The result may then be written over ``overwrite``, for which the caller must have no further use.
    """

    def run(rows: slice) -> Tensor:
        return layer(*(_cut(each, rows) for each in inputs), **whole)

    blocks, count = current_blocks(), next(x.shape[0] for x in inputs if isinstance(x, Tensor))
    if blocks is None or not count or not getattr(layer, "blockwise", not isinstance(layer, nn.Module)):
        return run(ALL)
    for rows in blocks.slices(count, inputs[0]):
        block = run(rows)
        if len(block) == count:
            overwrite = block
        else:
            overwrite = allocate(block, count, *block.shape[1:], share=IN_ORDER) if overwrite is None else overwrite
            overwrite[rows] = block
        if blocks.on_rows is not None and isinstance(layer, nn.Module):
            blocks.on_rows(len(block))
    assert overwrite is not None
    return overwrite


def _cut(value: Any, rows: slice) -> Any:
    if isinstance(value, Tensor):
        return value if rows is ALL else value[rows]  # a full slice would add a step to the backward pass
    return None if value is None else value.rows(rows)


def graph_for(layer: nn.Module, structure: Structure) -> Any:
    """What to call a layer with. A user's ``forward`` gets the ``DGLGraph``, and ours skip looking it up again."""
    return structure if type(layer).forward.__module__.startswith("dgl_gt.") else structure.graph
