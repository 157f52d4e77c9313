"""The rows of a CSR pattern, cut into segments of bounded length."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

# A row is cut when it has more than MIN_LIMIT pairs and more than 1 / SHARES of all pairs. SHARES is a few times the
# number of segments that an H100 holds at once, so no segment outlasts the rest by much. It also bounds the scratch
# memory: about 2 * SHARES partial rows at most, however many pairs there are.
MIN_LIMIT = 32
SHARES = 2**15


class Partition(NamedTuple):
    """The work of one pass. A *hub* is a row of several segments, each with a *slot* for its partial result.

    Attributes:
        segments: int64 ``[S, 4]``: row, first pair, number of pairs, and slot (-1 for a whole row). Longest first, so
            that the segments of one program end together and the longest programs start first. An empty row has one
            empty segment.
        hubs: int64 ``[number of hubs, 3]``: row, first slot, number of slots.
        num_slots: the number of slots of all hubs.
    """

    segments: Tensor
    hubs: Tensor
    num_slots: int


_partitions = WeakIdKeyDictionary()


def partition(indptr: Tensor) -> Partition:
    """The partition of ``indptr``, which must not change afterwards.

    Only the first call for a tensor waits for the device. The result is dropped with the tensor.
    """
    found = _partitions.get(indptr)
    if found is None:
        found = _partitions[indptr] = _cut(indptr)
    return found


def _cut(indptr: Tensor) -> Partition:
    degree = indptr.diff()
    limit = (degree.sum() // SHARES).clamp(min=MIN_LIMIT)
    pieces = ((degree + limit - 1) // limit).clamp(min=1)

    row = torch.repeat_interleave(pieces)
    first_segment = pieces.cumsum(0) - pieces
    skipped = (torch.arange(len(row), device=row.device) - first_segment[row]) * limit
    length = torch.minimum(degree[row] - skipped, limit)
    in_hub = pieces[row] > 1
    slot = torch.where(in_hub, in_hub.cumsum(0) - 1, -1)
    segments = torch.stack([row, indptr[row] + skipped, length, slot], dim=1)

    hub = (pieces > 1).nonzero().flatten()
    return Partition(
        segments=segments[length.argsort(descending=True, stable=True)],
        hubs=torch.stack([hub, slot[first_segment[hub]], pieces[hub]], dim=1),
        num_slots=len(row) - (len(degree) - len(hub)),
    )
