"""The pattern of ``(A + I)^k``: exact, or capped at a number of neighbours a row."""

from collections.abc import Iterator

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import clock, kernel, thread_count
from dgl_gt.graph.build import offsets_of
from dgl_gt.graph.hashing import hash_keys
from dgl_gt.graph.pattern import ALL, Pattern
from dgl_gt.memory import available_bytes, format_bytes

_BYTES_A_PAIR = 8  # an index, and another in the transpose that the backward pass reads
_STRIPE = 32  # threads take turns at runs of this many rows, which balances skewed degrees
_EDGES_A_LAUNCH = 2**31  # the most that a first launch may visit, if every search covers the graph
_QUICK_SECONDS = 0.1
_NOTHING = np.empty(0, np.int32)


class PatternTooLargeError(MemoryError):
    """An attention pattern would not fit in memory."""


def check_fits(pairs: int, hops: int, amount: str = "", bytes_a_pair: int = _BYTES_A_PAIR) -> None:
    """Refuse a pattern that needs over half of the free memory."""
    if pairs < 2**24:
        return
    needed, limit = pairs * bytes_a_pair, available_bytes() // 2
    if needed > limit:
        raise PatternTooLargeError(
            f"the {hops}-hop pattern has {amount}{pairs:,} pairs and needs {format_bytes(needed)}, but half of the "
            f"free memory is {format_bytes(limit)}. Use fewer hops, or cap each node's neighbourhood with a seeded "
            "sample, such as max_neighbors=64."
        )


@kernel("void(i8[::1], i4[::1], i8, i8[::1], i8[::1], i8[::1], i4[::1], i8)")
def _search(indptr, indices, hops, roots, sizes, starts, out, threads):  # type: ignore[no-untyped-def]
    """Breadth-first search from each root. Writes ``sizes``, and the nodes found where ``out`` is not empty."""
    count = len(indptr) - 1
    for thread in numba.prange(threads):
        seen = np.zeros(count, np.int32)
        queue = np.empty(count + 1, np.int32)
        for stripe in range(thread * _STRIPE, len(sizes), threads * _STRIPE):
            for row in range(stripe, min(stripe + _STRIPE, len(sizes))):
                stamp = np.int32(row + 1)
                queue[0] = roots[row]
                seen[roots[row]] = stamp
                head, tail = np.uint64(0), np.uint64(1)  # unsigned indices skip the test for negative ones
                for _ in range(hops):
                    frontier_end = tail
                    for position in range(head, frontier_end):
                        node = queue[position]
                        for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                            other = np.uint32(indices[edge])
                            queue[tail] = other
                            tail += np.uint64(seen[other] != stamp)
                            seen[other] = stamp
                    head = frontier_end
                    if head == tail:
                        break
                sizes[row] = tail
                if len(out):
                    start = np.uint64(starts[row])
                    for position in range(tail):
                        out[start + position] = queue[position]


def least_pairs(adjacency: Pattern, hops: int) -> int:
    """A lower bound on the pattern's size in linear time: from 2 hops, a row covers its largest neighbour's row."""
    sizes = adjacency.degrees.numpy() + 1
    if hops > 1 and adjacency.num_pairs:
        filled = sizes > 1
        largest = np.maximum.reduceat(sizes[adjacency.indices.numpy()], adjacency.indptr.numpy()[:-1][filled])
        sizes[filled] = np.maximum(sizes[filled], largest)
    return int(sizes.sum())


def _search_rows(
    adjacency: Pattern, hops: int, roots: np.ndarray, sizes: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> Iterator[int]:
    """Search from the roots in short launches, between which Ctrl-C is heard. Yields how many are done."""
    arrays, hops = (adjacency.indptr.numpy(), adjacency.indices.numpy()), min(hops, adjacency.num_rows)
    done, step = 0, _STRIPE * thread_count() + _EDGES_A_LAUNCH // (adjacency.num_pairs + 1)
    while done < len(sizes):
        started, rows = clock(), slice(done, done + step)
        _search(*arrays, hops, roots[rows], sizes[rows], starts[rows], out, thread_count())
        done, step = rows.stop, step * 8 if clock() - started < _QUICK_SECONDS else step
        yield done


def khop_sizes(adjacency: Pattern, hops: int, must_fit: bool = False) -> Tensor:
    """The number of nodes within ``hops`` of each node, itself included. ``adjacency`` has no loops."""
    if hops == 1:
        return adjacency.degrees + 1
    sizes = np.zeros(adjacency.num_rows, np.int64)
    for done in _search_rows(adjacency, hops, np.arange(len(sizes)), sizes, sizes, _NOTHING):
        if must_fit:
            check_fits(int(sizes[:done].sum()), hops, "at least " if done < len(sizes) else "")
    return torch.from_numpy(sizes)


def sizes_of_rows(adjacency: Pattern, hops: int, rows: Tensor) -> Tensor:
    """``khop_sizes`` of some rows."""
    sizes = np.zeros(len(rows), np.int64)
    for _ in _search_rows(adjacency, hops, rows.numpy(), sizes, sizes, _NOTHING):
        pass
    return torch.from_numpy(sizes)


def khop_rows(adjacency: Pattern, hops: int, sizes: Tensor, rows: slice = ALL) -> Pattern:
    """A block of rows of the exact pattern, given ``khop_sizes``."""
    indptr = offsets_of(sizes[rows])
    out = torch.empty(int(indptr[-1]), dtype=torch.int32)
    roots = np.arange(*rows.indices(adjacency.num_rows))
    for _ in _search_rows(adjacency, hops, roots, np.empty_like(roots), indptr.numpy(), out.numpy()):
        pass
    return Pattern(indptr, out, adjacency.num_cols).known_symmetric(adjacency._symmetric and rows == ALL)


def khop_pattern(adjacency: Pattern, hops: int) -> Pattern:
    """The whole exact pattern. One that would not fit is refused before it is allocated."""
    check_fits(least_pairs(adjacency, hops), hops, "at least ")
    return khop_rows(adjacency, hops, khop_sizes(adjacency, hops, must_fit=True))


@kernel("void(i8[::1], i4[::1], i4[:, ::1], i4[:, ::1], i8)")
def _merge_lowest(indptr, indices, known, out, threads):  # type: ignore[no-untyped-def]
    """Each row of ``out`` gets the lowest ranks in ``known`` of the row and its neighbours, padded with ``count``."""
    count, cap = out.shape
    for thread in numba.prange(threads):
        seen = np.zeros(count, np.int32)
        found = np.empty(count, np.int32)
        for row in range(thread, count, threads):
            size = 0
            for edge in range(indptr[row] - 1, indptr[row + 1]):
                for rank in known[row if edge < indptr[row] else indices[edge]]:
                    if rank == count:
                        break
                    if seen[rank] != row + 1:
                        seen[rank] = row + 1
                        found[size] = rank
                        size += 1
            lowest = np.sort(found[:size])
            for position in range(cap):
                out[row, position] = lowest[position] if position < size else count


def capped_pattern(adjacency: Pattern, hops: int, cap: int, keys: Tensor, seed: int) -> Pattern:
    """Each node and, of the others within ``hops``, the ``cap - 1`` with the lowest hash of (seed, key).

    The lowest of a union lie among the lowest of its parts, so the exact pattern is never enumerated.
    """
    count = adjacency.num_rows
    cap = max(1, min(cap, count))
    check_fits(count * cap, hops, "up to ")
    by_rank = hash_keys(keys.numpy(), seed, range(1))[:, 0].argsort(kind="stable").astype(np.int32)
    own = np.empty((count, 1), np.int32)
    own[by_rank, 0] = np.arange(count)
    ranks = own
    for _ in range(hops):
        known, ranks = ranks, np.empty((count, cap), np.int32)
        _merge_lowest(adjacency.indptr.numpy(), adjacency.indices.numpy(), known, ranks, thread_count())
        if np.array_equal(known, ranks):
            break
    lacks_itself = ~(ranks == own).any(1)
    ranks[lacks_itself, -1] = own[lacks_itself, 0]
    real = ranks < count
    return Pattern(offsets_of(torch.from_numpy(real.sum(1))), torch.from_numpy(by_rank[ranks[real]]), count)
