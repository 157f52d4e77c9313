"""Pairs of nodes without an edge."""

import numpy as np
import torch
from torch import Tensor

from dgl_gt.graph.structure import Structure
from dgl_gt.links.adjacency import HUB, adjacency_of, are_joined
from dgl_gt.links.kinds import Kinds

_ROUNDS = 30


def random_non_edges(
    structure: Structure, kinds: Kinds, like: Tensor, among: Tensor, rng: np.random.Generator
) -> Tensor:
    """For each pair of ``like``, a uniform one ``among`` these nodes whose ends have the same types and no edge.

    In a graph that is nearly complete there may be fewer.
    """
    nodes = among.numpy()[kinds.types[among.numpy()].argsort(kind="stable")]
    sizes = np.bincount(kinds.types[nodes], minlength=len(kinds.linked))
    wanted, found = kinds.types[like.numpy()], [np.empty((0, 2), np.int64)]
    for _ in range(_ROUNDS):
        if not len(wanted):
            break
        pairs = nodes[(sizes.cumsum() - sizes)[wanted] + rng.integers(sizes[wanted])]
        free = (pairs[:, 0] != pairs[:, 1]) & ~are_joined(structure, pairs)
        found.append(pairs[free])
        wanted = wanted[~free]
    return torch.from_numpy(np.concatenate(found))


def nearby_non_edges(structure: Structure, kinds: Kinds, walks: int, among: Tensor, rng: np.random.Generator) -> Tensor:
    """The ends of so many random walks of two or three steps, where both lie ``among`` these nodes and have no edge.

    A pair's chance is in proportion to ``allocation + allocation_3`` of its ``Paths``.
    """
    adjacency, nodes = adjacency_of(structure, directed=False), among.numpy()
    degrees = adjacency.degrees
    if not (weights := degrees[nodes].cumsum())[-1]:
        return torch.empty(0, 2, dtype=torch.int64)
    path = [nodes[np.searchsorted(weights, rng.integers(weights[-1], size=walks), side="right")]]
    for _ in range(3):
        path.append(adjacency.indices[adjacency.indptr[path[-1]] + rng.integers(degrees[path[-1]])])
    longer = np.arange(walks) % 2 == 1
    pairs = np.stack([path[0], np.where(longer, path[3], path[2])], 1)
    chosen = np.zeros(len(degrees), bool)
    chosen[nodes] = True
    pairs = pairs[chosen[pairs[:, 1]] & ~(longer & (np.maximum(degrees[path[1]], degrees[path[2]]) > HUB))]
    return torch.from_numpy(pairs[(pairs[:, 0] != pairs[:, 1]) & kinds.allow(pairs) & ~are_joined(structure, pairs)])
