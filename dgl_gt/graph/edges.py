"""How the pairs of a pattern relate to the edges that a graph stores."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice

Flow = Literal["in", "out", "undirected"]
"""What a node reads: its in-neighbours (the edges as stored), its out-neighbours, or both as one set."""

_FLOWS: dict[str, tuple[Flow, ...]] = {
    "undirected": ("undirected",),
    "forward": ("in",),
    "reverse": ("out",),
    "both": ("in", "out"),
}


def flows_of(direction: str) -> tuple[Flow, ...]:
    """The flows that a model's ``direction`` reads, each with weights of its own."""
    check_choice("direction", direction, _FLOWS)
    return _FLOWS[direction]


class EdgeKind(IntEnum):
    """The kinds of pairs in an interaction graph."""

    REAL = 0
    EXPANDER = 1
    VIRTUAL_IN = 2
    VIRTUAL_OUT = 3
    REVERSED = 4


@dataclass(frozen=True, eq=False)
class StoredEdges:
    """A graph's edges, and how a pattern reads them: along which flow, and where its rows and columns start."""

    source: Tensor
    target: Tensor
    flow: Flow
    first_row: int = 0
    first_column: int = 0
    transposed: bool = False

    def shifted(self, rows: int) -> "StoredEdges":
        """The same for a block that starts so many rows later."""
        return replace(self, first_row=self.first_row + rows)

    def swapped(self) -> "StoredEdges":
        """The same for the pattern's transpose."""
        return replace(self, first_row=self.first_column, first_column=self.first_row, transposed=not self.transposed)

    def find(self, columns: Tensor, rows: Tensor, kinds: Tensor | None) -> Tensor:
        """The first stored edge behind each pair, or -1."""
        if not len(self.source):
            return torch.full_like(columns, -1)
        codes, order = (self.source << 32 | self.target).sort(stable=True)

        def lookup(source: Tensor, target: Tensor) -> Tensor:
            place = torch.searchsorted(codes, wanted := source << 32 | target).clamp(max=len(codes) - 1)
            return order[place].where(codes[place] == wanted, -1)

        ends = (columns + self.first_column, rows + self.first_row)[:: -1 if self.transposed else 1]
        along, against = lookup(*ends), lookup(*ends[::-1])
        found = {"in": along, "out": against, "undirected": along.where(along >= 0, against)}[self.flow]
        if kinds is not None:
            found = found.where(kinds == EdgeKind.REAL, against.where(kinds == EdgeKind.REVERSED, -1))
        return found
