"""A graph as the searches around pairs read it."""

from typing import NamedTuple

import numpy as np

from dgl_gt.graph.structure import Structure

HUB = 1000  # no path of three edges, and no candidate, is sought through a node with more neighbours
OUT, IN = 1, 2


class Adjacency(NamedTuple):
    """Each node's neighbours in either direction, in CSR form. ``ways`` has the bits ``OUT`` and ``IN`` for each."""

    indptr: np.ndarray
    indices: np.ndarray
    ways: np.ndarray

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.indptr)


def _codes(structure: Structure, flow: str) -> np.ndarray:
    columns, rows = structure.adjacency(flow).edges()  # type: ignore[arg-type]
    return (rows << 32 | columns).numpy()


def adjacency_of(structure: Structure, directed: bool) -> Adjacency:
    """Computed once. Unless the graph is ``directed``, every edge leads both ways."""

    def build() -> Adjacency:
        pattern = structure.adjacency("undirected")
        ways = np.full(pattern.num_pairs, 0 if directed else OUT | IN, np.uint8)
        for flow, bit in (("out", OUT), ("in", IN)) if directed else ():
            ways[np.searchsorted(_codes(structure, "undirected"), _codes(structure, flow))] |= bit
        return Adjacency(pattern.indptr.numpy(), pattern.indices.numpy(), ways)

    return structure.derived(("links", directed), build)


def are_joined(structure: Structure, pairs: np.ndarray) -> np.ndarray:
    """Whether each of the pairs ``[P, 2]`` has an edge, in either direction."""
    codes = structure.derived("pair codes", lambda: np.append(_codes(structure, "undirected"), np.iinfo(np.int64).max))
    wanted = pairs[:, 0] << 32 | pairs[:, 1]
    return codes[np.searchsorted(codes, wanted)] == wanted
