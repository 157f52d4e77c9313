"""The nodes that are worth scoring as a node's new links, found without looking at all pairs."""

import numba
import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.jit import kernel, thread_count
from dgl_gt.graph.structure import Structure
from dgl_gt.links.adjacency import HUB, OUT, adjacency_of
from dgl_gt.links.kinds import Kinds

_RELAYS = 32  # the nodes at two steps from which a third is taken
_STRIPE = 64


@numba.njit(error_model="numpy")
def _offer(nodes, values, count, node, value):  # type: ignore[no-untyped-def]
    """Keep the largest values in falling order, and return how many there now are."""
    if count == len(nodes):
        if value <= values[count - 1]:
            return count
        count -= 1
    place = count
    while place and values[place - 1] < value:
        nodes[place], values[place] = nodes[place - 1], values[place - 1]
        place -= 1
    nodes[place], values[place] = node, value
    return count + 1


@numba.njit(error_model="numpy")
def _step(indptr, indices, node, mass, masses, reached, count):  # type: ignore[no-untyped-def]
    """Share a mass among a node's neighbours, and return how many nodes have been ``reached``."""
    degree = indptr[node + 1] - indptr[node]
    if degree <= HUB:
        share = mass / degree
        for other in indices[indptr[node] : indptr[node + 1]]:
            reached[count] = other
            count += masses[other] == 0
            masses[other] += share
    return count


@kernel("void(i8[::1], i4[::1], u1[::1], i8[::1], b1[:, ::1], i8[:, ::1], i8[::1], i8[:, ::1], i8)")
def _find(indptr, indices, ways, types, linked, popular, sources, out, threads):  # type: ignore[no-untyped-def]
    total = len(indptr) - 1
    for thread in numba.prange(threads):
        masses, reached = np.zeros(total), np.empty(total + 1, np.int64)
        relays, carried, values = np.empty(_RELAYS, np.int64), np.empty(_RELAYS), np.empty(out.shape[1])
        for stripe in range(thread * _STRIPE, len(out), threads * _STRIPE):
            for row in range(stripe, min(stripe + _STRIPE, len(out))):
                u, count, relayed, found = sources[row], np.int64(0), np.int64(0), np.int64(0)
                for inner in indices[indptr[u] : indptr[u + 1]]:
                    count = _step(indptr, indices, np.int64(inner), 1.0, masses, reached, count)
                for node in reached[:count]:
                    if node != u:
                        relayed = _offer(relays, carried, relayed, node, masses[node])
                for place in range(relayed):
                    count = _step(indptr, indices, relays[place], carried[place], masses, reached, count)
                masses[u] = -1
                for edge in range(indptr[u], indptr[u + 1]):
                    if ways[edge] & OUT:
                        masses[indices[edge]] = -1
                for node in reached[:count]:
                    if masses[node] > 0 and linked[types[u], types[node]]:
                        found = _offer(out[row], values, found, node, masses[node])
                for node in popular[types[u]]:
                    if found == out.shape[1] or node < 0:
                        break
                    if masses[node] == 0:
                        out[row, found] = node
                        found += 1
                masses[u] = 0
                for node in reached[:count]:
                    masses[node] = 0
                for inner in indices[indptr[u] : indptr[u + 1]]:
                    masses[inner] = 0


def candidates(structure: Structure, kinds: Kinds, directed: bool, sources: Tensor, count: int) -> Tensor:
    """Up to ``count`` new links for each of the sources: their targets ``[sources, count]``, padded with -1.

    They are the nodes that a random walk most likely reaches in two or three steps, and where those are too few, the
    nodes of the highest degree. All are of a type that the source's is linked to.
    """
    adjacency = adjacency_of(structure, directed)

    def by_degree() -> np.ndarray:
        return np.argsort(-adjacency.degrees, kind="stable")

    order = structure.derived("by degree", by_degree)
    popular = np.full((len(kinds.linked), min(len(order), count + 1 + adjacency.degrees.max(initial=0))), -1)
    for row, wanted in zip(popular, kinds.linked, strict=True):
        nodes = order[wanted[kinds.types[order]]][: len(row)]
        row[: len(nodes)] = nodes
    out = np.full((len(sources), min(count, structure.num_nodes)), -1)
    _find(*adjacency, *kinds, popular, np.ascontiguousarray(sources.numpy()), out, thread_count())
    return torch.from_numpy(out)
