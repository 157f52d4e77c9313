"""The graph shift ``S`` that filters are polynomials of."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.build import offsets_of
from dgl_gt.graph.edges import Flow
from dgl_gt.graph.pattern import Pattern
from dgl_gt.graph.reach import Reach
from dgl_gt.graph.structure import Structure
from dgl_gt.ops.propagate import scaled_product
from dgl_gt.ops.reference import by_row

_NO_DEGREE = torch.finfo(torch.float32).tiny  # below this, a weighted degree has no float32 inverse
_MOST_FILLED = 0.6
_POWERS = {"symmetric": (-0.5, -0.5), "mean": (-1.0, None), "sum": (None, None), "quarter": (-0.25, -0.25)}
Powers = tuple[float | None, float | None]  # of the rows' degrees and of the columns'


def check_aggregation(aggregation: str) -> None:
    """``symmetric`` is ``D_in^-1/2 A D_out^-1/2``, ``mean`` is ``D_in^-1 A`` and ``sum`` is ``A``.

    ``quarter`` is ``D_in^-1/4 A D_out^-1/4`` (Koke and Cremers, 2024), which keeps more of the degree. It is scaled so
    that in each graph the rows with an edge add up to 1 on average.

    ``laplacian`` is ``D_in - A``, the shift of the paper's equation 2.
    """
    check_choice("aggregation", aggregation, [*_POWERS, "laplacian"])


@dataclass(frozen=True)
class Shift:
    """``S = diag(left) A diag(right) + diag(diagonal)``."""

    pattern: Pattern
    left: Tensor | None
    right: Tensor | None
    diagonal: Tensor | None = None

    def __call__(self, x: Tensor, add: Tensor | None = None) -> Tensor:
        """``S x + add``."""
        if self.diagonal is not None:
            add = by_row(x, self.diagonal) if add is None else add + by_row(x, self.diagonal)
        return scaled_product(self.pattern, x, self.left, self.right, add)

    def rows(self, rows: slice) -> "Shift":
        """A block of consecutive rows. It must have no diagonal."""
        return Shift(self.pattern.rows(rows), None if self.left is None else self.left[rows], self.right)

    def toward(self, reach: Reach, hops: int) -> "Shift":
        """The part that makes a matrix at ``hops`` from one at ``hops + 1``. It must have no diagonal."""
        if (rows := reach.within(hops)) is None:
            return self
        pattern = self.pattern.take(rows)
        if (columns := reach.within(hops + 1)) is not None:
            indices = torch.searchsorted(columns, pattern.indices.long(), out_int32=True)
            pattern = replace(pattern, indices=indices, num_cols=len(columns))
        left, right = (
            None if factors is None else reach.cut(factors, None, at)
            for factors, at in ((self.left, hops), (self.right, hops + 1))
        )
        return Shift(pattern, left, right)

    @property
    def transposed(self) -> "Shift":
        return Shift(self.pattern.transposed, self.right, self.left, self.diagonal)


def _degree_power(pattern: Pattern, power: float | None, by_column: bool, device: torch.device) -> Tensor | None:
    if power is None:
        return None
    if pattern.weights is None and not by_column:
        degrees = pattern.degrees.double()
    elif pattern.weights is None and (known := pattern.known_transpose) is not None:
        degrees = known.degrees.double()
    else:
        ends = pattern.indices if by_column else pattern.edges()[1]
        weights = None if pattern.weights is None else pattern.weights.double()
        degrees = torch.bincount(ends, weights, minlength=pattern.num_rows).double()
    return degrees.pow(power).masked_fill(degrees < _NO_DEGREE, 0).to(device, torch.float32)


def _with_unit_rows(shift: Shift, structure: Structure) -> Shift:
    assert shift.left is not None
    sums, owners = shift(torch.ones_like(shift.left)).double().cpu(), structure.owners
    scale = owners.bincount((sums > 0).double()) / owners.bincount(sums).clamp(min=_NO_DEGREE)
    return replace(shift, left=shift.left * scale[owners].to(shift.left))


@untraced
def shift_of(
    structure: Structure, flow: Flow, aggregation: str | Powers, device: torch.device, loops: bool = False
) -> Shift:
    """The shift along a flow, of ``A`` or with ``loops`` of ``A + I``. It is zero at degree zero."""

    def build() -> Shift:
        pattern = structure.adjacency(flow, loops)
        if aggregation == "laplacian":
            minus = torch.full((pattern.num_rows,), -1.0, device=device)
            return Shift(pattern, minus, None, _degree_power(pattern, 1.0, False, device))
        left, right = _POWERS[aggregation] if isinstance(aggregation, str) else aggregation
        shift = Shift(pattern, _degree_power(pattern, left, False, device), _degree_power(pattern, right, True, device))
        return _with_unit_rows(shift, structure) if aggregation == "quarter" else shift

    return structure.derived(("shift", flow, aggregation, loops, device), build)


class Compact(NamedTuple):
    """A shift on only the rows that have pairs: ``S^k = spread again^(k-1) first``."""

    first: Shift
    again: Shift
    spread: Shift


@untraced
def compact_shift_of(structure: Structure, flow: Flow, aggregation: str, device: torch.device) -> Compact | None:
    """None unless many rows are empty, as in a sample or a citation graph."""

    def build() -> Compact | None:
        shift = shift_of(structure, flow, aggregation, device)
        filled = shift.pattern.degrees > 0
        if shift.diagonal is not None or not 0 < len(rows := filled.nonzero()[:, 0]) <= _MOST_FILLED * len(filled):
            return None
        left, right = (None if factors is None else factors[rows] for factors in (shift.left, shift.right))
        first, places = shift.pattern.take(rows), offsets_of(filled)
        kept = filled[first.indices]
        weights = None if first.weights is None else first.weights[kept]
        again = Pattern(offsets_of(kept)[first.indptr], places[first.indices[kept]].int(), len(rows), weights)
        spread = Pattern(places, torch.arange(len(rows), dtype=torch.int32), len(rows))
        return Compact(Shift(first, left, shift.right), Shift(again, left, right), Shift(spread, None, None))

    return structure.derived(("compact shift", flow, aggregation, device), build)
