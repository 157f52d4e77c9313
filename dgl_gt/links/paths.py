"""The structure around a pair of nodes in the whole graph: common neighbours, short paths and the distance.

An edge between the two is left out, so a link that is there looks as it would if it were missing.
"""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import kernel, thread_count
from dgl_gt.graph.structure import Structure
from dgl_gt.links.adjacency import HUB, adjacency_of

_SEARCHED = 2048  # edges, after which the search for a distance gives up
_STRIPE = 256
_MET, _APART = 1, 2
WIDTH = 22


class Paths(NamedTuple):
    """Float32 ``[P]`` each, along edges in either direction.

    Attributes:
        degrees: ``[P, 2]``, of the source and the target.
        common, adamic_adar, allocation: the common neighbours, weighed by 1, ``1 / log(degree)`` and ``1 / degree``.
        threes, allocation_3: the paths of three edges through no hub, weighed by 1 and by both inner ``1 / degree``.
        ending: of a search from both ends. 1: they met. 2: one end's component ran out. 0: it gave up.
        distance: that of the ends if they met, and else a lower bound.
        count: the shortest paths if they met at over three edges, or the size of the component that ran out.
        motifs: ``[P, 4]``, ``allocation`` by the directions of the two edges.
    """

    degrees: Tensor
    common: Tensor
    adamic_adar: Tensor
    allocation: Tensor
    threes: Tensor
    allocation_3: Tensor
    ending: Tensor
    distance: Tensor
    count: Tensor  # type: ignore[assignment]
    motifs: Tensor

    def columns(self) -> Tensor:
        """``[P, WIDTH]``, on scales that a network can read."""
        (least, most), met, apart = self.degrees.aminmax(dim=1), self.ending == _MET, self.ending == _APART
        counts = [least, most, self.common, self.adamic_adar, self.threes, self.count * met, self.count * apart]
        shares = [self.common / (least + most - self.common).clamp(min=1), self.common / least.clamp(min=1)]
        shares += [(self.threes / (least * most).clamp(min=1)).sqrt(), met / self.distance]
        weights = [1e3 * self.allocation, 1e4 * self.allocation_3, *(1e2 * self.motifs.T)]
        logs = [each.log1p() for each in (*counts, *weights, self.distance * ~apart)]
        return torch.stack([*logs, *shares, least == 0, self.common > 0, met, apart], 1)


@numba.njit(error_model="numpy")
def _search(indptr, indices, u, v, places, queue, paths, out):  # type: ignore[no-untyped-def]
    """Breadth-first from both ends, a whole level of the cheaper side at a time. ``places`` are left at zero."""
    starts, ends, costs = np.zeros(2, np.int64), np.ones(2, np.int64), np.empty(2, np.int64)
    for side, node in enumerate((u, v)):
        queue[side, 0], paths[side, 0], places[side, node] = node, 1, 1
        costs[side] = indptr[node + 1] - indptr[node]
    spent, distance, found, ending = 0, 1, 0.0, 0
    while not ending and spent + min(costs[0], costs[1]) <= _SEARCHED:
        side = 0 if costs[0] < costs[1] else 1
        level, spent, costs[side] = ends[side], spent + costs[side], 0
        for position in range(starts[side], level):
            node = queue[side, position]
            for other in indices[indptr[node] : indptr[node + 1]]:
                if position == 0 and other == queue[1 - side, 0]:
                    continue
                if places[1 - side, other]:
                    found += paths[side, position] * paths[1 - side, places[1 - side, other] - 1]
                elif not places[side, other]:
                    queue[side, ends[side]], paths[side, ends[side]] = other, paths[side, position]
                    ends[side] += 1
                    places[side, other] = ends[side]
                    costs[side] += indptr[other + 1] - indptr[other]
                elif places[side, other] > level:
                    paths[side, places[side, other] - 1] += paths[side, position]
        starts[side] = level
        if found:
            ending = _MET
        elif ends[side] == level:
            ending, found = _APART, level
        else:
            distance += 1
    out[7], out[8], out[9] = ending, distance, found
    for side in range(2):
        for position in range(ends[side]):
            places[side, queue[side, position]] = 0


@numba.njit(error_model="numpy")
def _spread(indptr, indices, ways, u, near, twos, sign):  # type: ignore[no-untyped-def]
    """Note the ways from ``u`` to its neighbours, and count and weigh its two-step walks. A ``sign`` of 0 erases."""
    for edge in range(indptr[u], indptr[u + 1]):
        inner = indices[edge]
        near[inner] = ways[edge] * sign
        degree = indptr[inner + 1] - indptr[inner]
        if degree <= HUB:
            weight = 1 / degree
            for other in indices[indptr[inner] : indptr[inner + 1]]:
                twos[other, 0] = (twos[other, 0] + 1) * sign
                twos[other, 1] = (twos[other, 1] + weight) * sign


@numba.njit(error_model="numpy")
def _meet(indptr, indices, ways, u, v, near, twos, out):  # type: ignore[no-untyped-def]
    """Read what ``_spread`` left at the neighbours of ``v``."""
    joined, own = int(near[v] > 0), indptr[v + 1] - indptr[v]
    out[0], out[1] = indptr[u + 1] - indptr[u] - joined, own - joined
    through_v = joined * (own <= HUB)
    for edge in range(indptr[v], indptr[v + 1]):
        inner = indices[edge]
        degree = indptr[inner + 1] - indptr[inner]
        if near[inner]:
            out[2] += 1
            out[3] += 1 / np.log(degree)
            out[4] += 1 / degree
            for motif in range(4):
                out[10 + motif] += (near[inner] >> (motif >> 1) & ways[edge] >> (motif & 1) & 1) / degree
        if inner != u and degree <= HUB and twos[inner, 0] > through_v:
            out[5] += twos[inner, 0] - through_v
            out[6] += (twos[inner, 1] - through_v / own) / degree


@kernel("void(i8[::1], i4[::1], u1[::1], i8[::1], i8[::1], f4[:, ::1], i8)")
def _measure(indptr, indices, ways, firsts, seconds, out, threads):  # type: ignore[no-untyped-def]
    """Pairs come sorted by their first end, whose surroundings are then spread out once for all of them."""
    count = len(indptr) - 1
    for thread in numba.prange(threads):
        near, twos, places = np.zeros(count, np.uint8), np.zeros((count, 2)), np.zeros((2, count), np.int32)
        queue, paths = np.empty((2, _SEARCHED + 1), np.int64), np.empty((2, _SEARCHED + 1))
        u = -1
        for stripe in range(thread * _STRIPE, len(out), threads * _STRIPE):
            for pair in range(stripe, min(stripe + _STRIPE, len(out))):
                if firsts[pair] != u:
                    if u >= 0:
                        _spread(indptr, indices, ways, u, near, twos, np.int64(0))
                    u = firsts[pair]
                    _spread(indptr, indices, ways, u, near, twos, np.int64(1))
                row = out[pair]
                _meet(indptr, indices, ways, u, seconds[pair], near, twos, row)
                if row[2] or row[5]:
                    row[7], row[8] = _MET, 2 if row[2] else 3
                else:
                    _search(indptr, indices, u, seconds[pair], places, queue, paths, row)


def paths_of(structure: Structure, pairs: Tensor, directed: bool) -> Paths:
    """For pairs of distinct nodes, ``[P, 2]``."""
    adjacency, keys, (source, target) = adjacency_of(structure, directed), structure.keys.numpy(), pairs.numpy().T
    if len(pairs) and not (0 <= pairs.min() <= pairs.max() < structure.num_nodes and (source != target).all()):
        raise ValueError(f"a pair must be two different nodes of 0..{structure.num_nodes - 1}.")
    excess = adjacency.degrees[target] - adjacency.degrees[source]
    swapped = (excess > 0) | ((excess == 0) & (keys[target] > keys[source]))  # only the second end is scanned each time
    firsts, seconds = np.where(swapped, [target, source], [source, target])
    order, found = firsts.argsort(), np.zeros((len(pairs), 14), np.float32)
    _measure(*adjacency, firsts[order], seconds[order], found, thread_count())
    found[order] = found.copy()
    for columns in ([0, 1], [11, 12]):
        found[:, columns] = np.where(swapped[:, None], found[:, columns[::-1]], found[:, columns])
    table = torch.from_numpy(found)
    return Paths(table[:, :2], *table[:, 2:10].T, table[:, 10:])  # type: ignore[call-arg]
