import gc
import weakref

import pytest
import torch

from dgl_gt.ops.cuda.partition import MIN_LIMIT, SHARES, partition


def indptr_of(degrees):
    return torch.tensor([0, *degrees]).cumsum(0)


@pytest.mark.parametrize("degrees", [[], [0, 0], [3, 0, MIN_LIMIT, MIN_LIMIT + 1, 13_161, 1, 2 * MIN_LIMIT]], ids=str)
def test_segments_cover_each_row_once(degrees):
    indptr = indptr_of(degrees)
    segments, hubs, num_slots = partition(indptr)
    lengths = segments[:, 2].tolist()
    assert lengths == sorted(lengths, reverse=True)
    assert max(lengths, default=0) <= MIN_LIMIT

    slots = {row: list(range(first, first + count)) for row, first, count in hubs.tolist()}
    assert list(slots) == [row for row, degree in enumerate(degrees) if degree > MIN_LIMIT]
    assert [slot for row in slots for slot in slots[row]] == list(range(num_slots))
    for row in range(len(degrees)):
        own = sorted(segments[segments[:, 0] == row].tolist())
        pairs = [pair for _, start, length, _ in own for pair in range(start, start + length)]
        assert pairs == list(range(indptr[row], indptr[row + 1]))
        assert [slot for *_, slot in own] == slots.get(row, [-1])


def test_scratch_memory_does_not_grow_with_the_pairs():
    segments, _, num_slots = partition(indptr_of([2**33, 5, 2**31]))
    assert num_slots <= 2 * SHARES
    assert segments[:, 2].sum() == 2**33 + 5 + 2**31


def test_partition_is_kept_by_identity_and_dies_with_its_tensor():
    indptr = indptr_of([2, 100])
    assert partition(indptr) is partition(indptr)
    assert partition(indptr.clone()) is not partition(indptr)
    segments = weakref.ref(partition(indptr).segments)
    del indptr
    gc.collect()
    assert segments() is None
