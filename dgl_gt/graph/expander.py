"""Exphormer's interaction graph (Shirzad et al., 2023): real edges, a random expander and a virtual node a graph."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from dgl_gt.graph.build import offsets_of, owners_of, ranges
from dgl_gt.graph.edges import EdgeKind
from dgl_gt.graph.hashing import hash_keys
from dgl_gt.graph.pattern import Pattern

_COMPLETE_UP_TO = 10
_CHECKED_UP_TO = 256  # larger draws pass the spectral test almost surely
_DRAWS = 100


def _permutations(sorted_keys: np.ndarray, degree: int, seed: int, draw: int) -> np.ndarray:
    """``[2, degree * n]``: the pairs ``(i, p(i))`` of one draw, with nodes numbered in the order of their keys."""
    hashes = hash_keys(sorted_keys, seed, range(draw * degree, (draw + 1) * degree))
    return np.stack(
        [np.tile(np.arange(len(sorted_keys), dtype=np.int64), degree), hashes.T.argsort(kind="stable").ravel()]
    )


@functools.lru_cache(maxsize=1024)  # graphs of one size have the same default keys
def _checked_draw(key_bytes: bytes, degree: int, seed: int) -> np.ndarray:
    keys = np.frombuffer(key_bytes, np.int64)
    count = len(keys)
    if count <= _COMPLETE_UP_TO:
        return np.stack(np.triu_indices(count, 1))
    best = -math.inf, np.empty(0)
    for draw in range(_DRAWS):
        pairs = _permutations(keys, degree, seed, draw)
        half = np.bincount(pairs[0] * count + pairs[1], minlength=count**2).reshape(count, count)
        gap = float(torch.linalg.eigvalsh(torch.from_numpy(2 * degree * np.eye(count) - half - half.T))[1])
        if gap > best[0]:
            best = gap, pairs
        if gap >= 2 * degree - 2 * math.sqrt(2 * degree - 1) - 0.1:
            break
    return best[1]


def expander_pattern(sizes: Tensor, keys: Tensor, degree: int, seed: int) -> Pattern:
    """A "random-d" expander within each graph: ``degree`` permutations and their reverses, without loops or repeats."""
    found, start = [np.empty((2, 0), np.int64)], 0
    for own in np.split(keys.numpy(), offsets_of(sizes)[1:-1].numpy()):
        order = own.argsort(kind="stable")
        if len(own) <= _CHECKED_UP_TO:
            found.append(start + order[_checked_draw(own[order].tobytes(), degree, seed)])
        else:
            found.append(start + order[_permutations(own[order], degree, seed, 0)])
        start += len(own)
    pairs = np.concatenate(found, axis=1)
    u, v = torch.from_numpy(pairs[:, pairs[0] != pairs[1]])
    return Pattern.from_edges(torch.cat([u, v]), torch.cat([v, u]), len(keys)).known_symmetric()


def interaction_pattern(parts: dict[EdgeKind, Pattern], sizes: Tensor) -> Pattern:
    """``N + B`` rows: each node reads ``parts`` and its graph's virtual node, which reads the graph's nodes."""
    count = int(sizes.sum())
    degrees = torch.stack([part.degrees for part in parts.values()]).sum(0)
    indptr = offsets_of(torch.cat([degrees + 1, sizes]))
    indices = torch.empty(int(indptr[-1]), dtype=torch.int32)
    kinds = torch.empty(len(indices), dtype=torch.uint8)
    free = indptr[:count].clone()
    for kind, part in parts.items():
        places = ranges(free, part.degrees)
        indices[places], kinds[places] = part.indices, kind.value
        free += part.degrees
    indices[free], kinds[free] = (count + owners_of(sizes)).int(), EdgeKind.VIRTUAL_OUT.value
    virtual_rows = slice(int(indptr[count]), None)
    indices[virtual_rows], kinds[virtual_rows] = torch.arange(count), EdgeKind.VIRTUAL_IN.value
    return Pattern(indptr, indices, count + len(sizes), kinds=kinds)
