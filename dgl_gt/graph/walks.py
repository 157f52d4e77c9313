"""Exact descriptions of a node's surroundings: how often a random walk returns, and which rings it lies on.

Both read the graph undirected and unweighted, and take time in proportion to each graph's nodes x edges.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import kernel, thread_count
from dgl_gt.graph.build import offsets_of, owners_of, ranges
from dgl_gt.graph.pattern import Pattern

_AT_ONCE = 16  # walks that share one pass over the edges
_MOST_WORK = 10**10  # one graph's nodes x (nodes + pairs)


def _check_work(adjacency: Pattern, sizes: Tensor) -> None:
    pairs = adjacency.indptr[offsets_of(sizes)].diff()
    if len(large := (sizes.double() * (sizes + pairs) > _MOST_WORK).nonzero()):
        raise ValueError(
            f"exact random walks and rings take time in proportion to nodes x edges, too long for a graph of "
            f"{int(sizes[large[0]]):,} nodes and {int(pairs[large[0]]) // 2:,} edges. Set walk_steps=0 and max_ring=0, "
            "or use a model for large graphs, such as sgt-rpearl."
        )


@kernel("void(i8[::1], i4[::1], f8[::1], i8[:, ::1], i8, f4[:, ::1], i8)")
def _returns(indptr, indices, scale, tasks, largest, out, threads):  # type: ignore[no-untyped-def]
    """``P^k`` has the diagonal of the symmetric ``S^k``, which is ``(S^a e) . (S^b e)``: half of the steps suffice."""
    for thread in numba.prange(threads):
        walks, sums = np.empty((2, largest, _AT_ONCE)), np.empty((3, _AT_ONCE))
        for task in range(thread, len(tasks), threads):
            start, size, first = tasks[task, 0], tasks[task, 1], tasks[task, 2]
            for node in range(size):
                for walk in range(_AT_ONCE):
                    walks[0, node, walk] = node == first + walk
            for step in range(0, out.shape[1], 2):
                now, then = walks[step // 2 % 2], walks[1 - step // 2 % 2]
                sums[:] = 0
                for node in range(size):
                    for walk in range(_AT_ONCE):
                        sums[2, walk] = 0
                    for pair in range(indptr[start + node], indptr[start + node + 1]):
                        other, entry = np.uint64(indices[pair] - start), scale[start + node] * scale[indices[pair]]
                        for walk in range(_AT_ONCE):
                            sums[2, walk] += entry * now[other, walk]
                    for walk in range(_AT_ONCE):
                        then[node, walk] = sums[2, walk]
                        sums[0, walk] += sums[2, walk] * now[node, walk]
                        sums[1, walk] += sums[2, walk] * sums[2, walk]
                for walk in range(min(_AT_ONCE, size - first)):
                    for parity in range(min(2, out.shape[1] - step)):
                        out[start + first + walk, step + parity] = sums[parity, walk]


def return_probabilities(adjacency: Pattern, sizes: Tensor, steps: int) -> Tensor:
    """``[N, steps]``: the diagonals of ``(D^-1 A)^k`` for ``k = 1..steps``. Zero for an isolated node."""
    out = torch.empty(adjacency.num_rows, steps)
    if out.numel():
        _check_work(adjacency, sizes)
        counts = -(-sizes // _AT_ONCE)
        graphs, firsts = owners_of(counts), ranges(torch.zeros_like(counts), counts) * _AT_ONCE
        tasks = torch.stack([offsets_of(sizes)[graphs], sizes[graphs], firsts], 1)
        arrays = adjacency.indptr, adjacency.indices, adjacency.degrees.double().rsqrt(), tasks
        _returns(*(x.numpy() for x in arrays), int(sizes.max()), out.numpy(), thread_count())
    return out


@kernel("void(i8[::1], i4[::1], f4[:, ::1], i8)")
def _rings(indptr, indices, out, threads):  # type: ignore[no-untyped-def]
    """A breadth-first search from each root, in which a node remembers the root's edge that led to it: its branch.

    The smallest ring through that edge closes where its branch first touches another.
    """
    count, largest = len(indptr) - 1, out.shape[1] + 2
    for thread in numba.prange(threads):
        seen, notes = np.zeros(count, np.int32), np.empty((4, count), np.int32)
        branch, depth, queue, smallest = notes[0], notes[1], notes[2], notes[3]
        for root in range(thread, count, threads):
            degree = indptr[root + 1] - indptr[root]
            for edge in range(degree):
                node = indices[indptr[root] + edge]
                seen[node], branch[node], depth[node], queue[edge], smallest[edge] = (
                    root + 1,
                    edge,
                    1,
                    node,
                    largest + 1,
                )
            head, tail = 0, degree
            while degree > 1 and head < tail and 2 * depth[queue[head]] < largest:
                node = queue[head]
                head += 1
                for pair in range(indptr[node], indptr[node + 1]):
                    other = indices[pair]
                    if other == root:
                        continue
                    if seen[other] != root + 1:
                        seen[other], branch[other], depth[other], queue[tail] = (
                            root + 1,
                            branch[node],
                            depth[node] + 1,
                            other,
                        )
                        tail += 1
                    elif branch[other] != branch[node]:
                        size = depth[node] + depth[other] + 1
                        smallest[branch[node]] = min(smallest[branch[node]], size)
                        smallest[branch[other]] = min(smallest[branch[other]], size)
            for edge in range(degree):
                if smallest[edge] <= largest:
                    out[root, smallest[edge] - 3] += 1


def ring_counts(adjacency: Pattern, sizes: Tensor, largest: int) -> Tensor:
    """``[N, largest - 2]``: how many of a node's edges have a smallest ring of 3, 4, ... ``largest`` nodes."""
    out = torch.zeros(adjacency.num_rows, max(largest - 2, 0))
    if out.numel():
        _check_work(adjacency, sizes)
        _rings(adjacency.indptr.numpy(), adjacency.indices.numpy(), out.numpy(), thread_count())
    return out
