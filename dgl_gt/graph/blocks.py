"""Running row-wise work at once, as in training, or block by block, as in prediction.

A layer states what a range of rows needs, and leaves the ranges to one of these two classes.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dgl_gt.graph.pattern import ALL

RowSource = Callable[[slice], Tensor]


def rows_of(x: Tensor, rows: slice) -> Tensor:
    """``x[rows]``, with no node in the autograd graph when that is all of ``x``."""
    return x if rows == ALL else x[rows]


class AtOnce:
    """All rows in one piece."""

    def map(self, compute: RowSource, count: int, overwrite: Tensor | None = None) -> Tensor:
        """All ``count`` rows of ``compute``. The caller has no further use for ``overwrite``, which may hold them."""
        return compute(ALL)

    def lazy(self, function: Callable[[Tensor], Tensor], x: Tensor) -> RowSource:
        """The rows of ``function(x)``, for several readers: kept if computed at once, else recomputed for each."""
        return functools.partial(rows_of, function(x))


@dataclass(frozen=True)
class InBlocks(AtOnce):
    """At most ``rows`` rows at a time, and at most ``pairs`` pairs of a k-hop pattern. It computes no gradients."""

    rows: int
    pairs: int = 2**25
    on_rows: Callable[[int], None] | None = None

    def map(self, compute: RowSource, count: int, overwrite: Tensor | None = None) -> Tensor:
        out = overwrite
        for start in range(0, max(count, 1), self.rows):
            rows = slice(start, min(start + self.rows, count))
            block = compute(rows)
            if out is None:
                out = block.new_empty(count, *block.shape[1:])
            out[rows] = block
            if self.on_rows is not None:
                self.on_rows(len(block))
        assert out is not None
        return out

    def lazy(self, function: Callable[[Tensor], Tensor], x: Tensor) -> RowSource:
        return lambda rows: function(x[rows])

    def within_pairs(self, rows: slice, sizes: Tensor) -> Iterator[slice]:
        """Cut a block further, so that each piece holds one row or at most ``pairs`` pairs."""
        total = sizes[rows].numpy().cumsum()
        start = 0
        while True:
            before = total[start - 1] if start else 0
            stop = min(len(total), max(start + 1, int(np.searchsorted(total, before + self.pairs, side="right"))))
            yield slice(rows.start + start, rows.start + stop)
            if stop == len(total):
                return
            start = stop
