"""Matrices that are too large to hold: reading one a block of rows at a time, and filling one in any order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from torch import Tensor

from dgl_gt.memory import in_file, must_spill

BLOCK_ROWS = 2**14
_MOST_CELLS = 2**26
_REGION = 2**18  # rows of a file that are put in order together

Block = tuple[slice | Tensor, Tensor]
"""Where some rows belong, and those rows."""


def is_large(rows: int, width: int) -> bool:
    """Whether a matrix is better made again when it is needed than held."""
    return rows * width > _MOST_CELLS


def row_slices(count: int, size: int | None = None) -> Iterator[slice]:
    """Consecutive blocks that cover so many rows."""
    size = size or BLOCK_ROWS
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def put_rows(out: Tensor, rows: slice | Tensor, values: Tensor) -> None:
    """``out[rows] = values``, in a fraction of its time for an index."""
    if isinstance(rows, slice):
        out[rows] = values
    else:
        out.index_copy_(0, rows.to(out.device), values.to(out.dtype))


@dataclass(frozen=True)
class RowBlocks:
    """Dense features that are read anew at each use. It has the few members of a tensor that a ``Dataset`` calls.

    Attributes:
        read: gives the rows of some distinct nodes, or of all for None, with their places among those.
        notes: for the user, on the rows that were last read.
    """

    shape: tuple[int, int]
    read: Callable[[Tensor | None], Iterator[Block]]
    notes: list[str] = field(default_factory=list)
    ndim: ClassVar[int] = 2
    is_sparse: ClassVar[bool] = False
    device: ClassVar[torch.device] = torch.device("cpu")

    @classmethod
    def of(cls, x: "Tensor | RowBlocks") -> "RowBlocks":
        """The blocks of a dense or sparse matrix."""
        if isinstance(x, RowBlocks):
            return x

        def read(nodes: Tensor | None) -> Iterator[Block]:
            for rows in row_slices(len(x if nodes is None else nodes)):
                if nodes is None:
                    yield rows, x.narrow_copy(0, rows.start, rows.stop - rows.start).to_dense()
                else:
                    yield rows, x.index_select(0, nodes[rows].to(x.device)).to_dense()

        return cls((len(x), x.shape[1]), read)

    def __len__(self) -> int:
        return self.shape[0]

    def index_select(self, dim: int, nodes: Tensor) -> "RowBlocks":
        """The rows of these distinct nodes. Nothing is read yet."""
        shape = len(nodes), self.shape[1]
        return replace(self, shape=shape, read=lambda some: self.read(nodes if some is None else nodes[some]))

    def beside(self, columns: Tensor) -> "RowBlocks":
        """With more columns on the right."""

        def read(nodes: Tensor | None) -> Iterator[Block]:
            for rows, x in self.read(nodes):
                yield rows, torch.cat([x.to(columns), columns[rows if nodes is None else nodes[rows]]], 1)

        return replace(self, shape=(len(self), self.shape[1] + columns.shape[1]), read=read)

    def to_dense(self) -> Tensor:
        """The whole matrix."""
        out = torch.empty(self.shape)
        for rows, x in self.read(None):
            put_rows(out, rows, x)
        return out


class Filling:
    """A matrix that gets each of its rows once, in any order.

    Scattered writes to a file would write each page many times. So there a row is first appended to the region that it
    belongs in, and each region is put in order at the end.
    """

    def __init__(self, like: Tensor, count: int, width: int) -> None:
        spills = must_spill(like, count, width)
        self._out = in_file(like, count, width) if spills else like.new_empty(count, width)
        self._ends = torch.arange(0, count, _REGION) if spills else None
        self._belongs = torch.empty(count if spills else 0, dtype=torch.int32)

    def put(self, rows: slice | Tensor, values: Tensor) -> None:
        if self._ends is not None:
            rows = torch.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            regions, order = (rows // _REGION).sort()
            counts = regions.bincount(minlength=len(self._ends))
            places = (self._ends - counts.cumsum(0) + counts)[regions] + torch.arange(len(rows))
            self._belongs[places] = rows[order].int()
            rows, values = places, values[order]
            self._ends += counts
        put_rows(self._out, rows, values)

    def whole(self) -> Tensor:
        """The matrix, once all rows are in."""
        for start in range(0, len(self._belongs), _REGION):
            region = slice(start, start + _REGION)
            put_rows(self._out, self._belongs[region].long(), self._out[region].clone())
        return self._out
