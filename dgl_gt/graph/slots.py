"""Which row of edge features each pair of a pattern reads.

The rows form a table. It starts with a constant row for each kind of pair that is no edge. Then comes a row for each
pair of ``A + I`` (the *carrier*), into which the stored edges between its two nodes merge.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import kernel, thread_count
from dgl_gt.graph.build import offsets_of
from dgl_gt.graph.edges import EdgeKind, StoredEdges
from dgl_gt.graph.khop import check_fits
from dgl_gt.graph.pattern import Pattern

INTERACTION_KINDS = EdgeKind.VIRTUAL_OUT + 1
_FARTHEST = 8
_BYTES_A_PAIR = 28  # a slot, an index and a slot in the transpose, and the order that leads there


def distance_kinds(hops: int) -> int:
    """The kinds of pair within ``hops``: 0 for a node and itself, and ``d - 1`` at a distance ``d`` from 2 to 8."""
    return min(hops, _FARTHEST)


class Reading(NamedTuple):
    """The stored edges read one way: the place that each goes to, int64 ``[E]``, and its factor there, ``[E, 1]``."""

    places: Tensor
    factors: Tensor


def readings(carrier: Pattern, stored: StoredEdges) -> list[Reading]:
    """How stored edges merge into the carrier's pairs: ``n`` repeats give their mean times ``1 + ln n``.

    Undirected, the mean is over both ways, and ``n`` is the count of the way that has more. So an edge counts the same
    whether it is stored once, or both ways with equal rows.
    """
    along, against = (stored.source, stored.target), (stored.target, stored.source)
    ways = {"in": [along], "out": [against], "undirected": [along, against]}[stored.flow]
    columns, rows = carrier.edges()
    codes = rows << 32 | columns  # ascending
    places = [torch.searchsorted(codes, row << 32 | column) for column, row in ways]
    counts = torch.stack([each.bincount(minlength=len(codes)) for each in places]).float()
    factors = (1 + counts.amax(0).log()) / counts.sum(0)
    return [Reading(each, factors[each, None]) for each in places]


def is_loop(carrier: Pattern) -> Tensor:
    """Boolean ``[pairs]``: which pairs join a node to itself."""
    return torch.eq(*carrier.edges())


def every_edge(stored: StoredEdges, num_nodes: int) -> Pattern:
    """A pair for each stored edge, repeats and loops included, whose slot is that edge."""
    order = stored.target.argsort(stable=True)
    indptr = offsets_of(stored.target.bincount(minlength=num_nodes))
    return Pattern(indptr, stored.source[order].int(), num_nodes, slots=order.int())


def neighbor_slots(adjacency: Pattern, carrier: Pattern) -> Pattern:
    """The pattern of ``A``, for a table without kinds."""
    return replace(adjacency, slots=(~is_loop(carrier)).nonzero()[:, 0].int())


def interaction_slots(interactions: Pattern, carriers: Sequence[Pattern]) -> Pattern:
    """Exphormer's pattern, for a table of ``INTERACTION_KINDS`` and then each flow's carrier."""
    assert interactions.kinds is not None
    slots, first = interactions.kinds.int(), INTERACTION_KINDS
    for kind, carrier in zip((EdgeKind.REAL, EdgeKind.REVERSED), carriers, strict=False):
        slots[interactions.kinds == kind] = first + (~is_loop(carrier)).nonzero()[:, 0].int()
        first += carrier.num_pairs
    return replace(interactions, slots=slots, shared_slots=INTERACTION_KINDS)


@kernel("void(i8[::1], i4[::1], i8, i8, i8[::1], i4[::1], i4[::1], i8)")
def _label(indptr, indices, kinds, first_row, starts, columns, slots, threads):  # type: ignore[no-untyped-def]
    """A breadth-first search of the carrier from each row. It saves its last hop: what it has not found lies there."""
    count = len(indptr) - 1
    for thread in numba.prange(threads):
        seen, label, queue = np.zeros(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int32)
        for row in range(thread, len(starts) - 1, threads):
            head, tail = 0, 0
            for pair in range(indptr[first_row + row], indptr[first_row + row + 1]):
                other = indices[pair]
                seen[other], label[other], queue[tail] = row + 1, kinds + pair, other
                tail += 1
            for kind in range(1, kinds - 1):
                frontier_end = tail
                for position in range(head, frontier_end):
                    for pair in range(indptr[queue[position]], indptr[queue[position] + 1]):
                        other = indices[pair]
                        if seen[other] != row + 1:
                            seen[other], label[other], queue[tail] = row + 1, kind, other
                            tail += 1
                head = frontier_end
            for pair in range(starts[row], starts[row + 1]):
                slots[pair] = label[columns[pair]] if seen[columns[pair]] == row + 1 else kinds - 1


def distance_slots(pattern: Pattern, carrier: Pattern, hops: int, first_row: int = 0) -> Pattern:
    """Pairs within ``hops``, in a block of rows that starts at ``first_row``, for a table of ``distance_kinds``."""
    kinds = distance_kinds(hops)
    if pattern is carrier:
        slots = torch.arange(kinds, kinds + carrier.num_pairs, dtype=torch.int32)
    else:
        check_fits(pattern.num_pairs, hops, bytes_a_pair=_BYTES_A_PAIR if pattern.num_rows == pattern.num_cols else 4)
        slots = torch.empty_like(pattern.indices)
        block = pattern.indptr.numpy(), pattern.indices.numpy(), slots.numpy()
        _label(carrier.indptr.numpy(), carrier.indices.numpy(), kinds, first_row, *block, thread_count())
    return replace(pattern, slots=slots, shared_slots=kinds)
