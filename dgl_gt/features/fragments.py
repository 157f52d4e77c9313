"""A fingerprint of each graph of a set, and a linear model on it. On molecules it is a counted Morgan fingerprint."""

import numpy as np
import torch
from torch import Tensor, nn

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.features.sparse import SparseRows
from dgl_gt.graph.build import graph_sizes, offsets_of, owners_of, ranges
from dgl_gt.graph.hashing import mix

BUCKETS = 2**16
_RADIUS, _FLAG_SHARE = 3, 0.1
_HALF = np.uint64(32)


def _sums(places: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """A code for the multiset of codes at each place."""
    total = np.zeros(count, np.uint64)
    np.add.at(total, places, mix(codes.astype(np.uint64)))
    return mix(total)


def _distinct(places: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs of a place and the upper half of a code, by place, with their counts."""
    pairs, counts = np.unique(places.astype(np.uint64) << _HALF | codes >> _HALF, return_counts=True)
    return (pairs >> _HALF).astype(np.int64), pairs.astype(np.uint32).astype(np.uint64), counts


def fingerprints(graph: DGLGraph, node_flags: Tensor, edge_flags: Tensor, decay: float) -> SparseRows:
    """A row of ``BUCKETS`` for each graph, from boolean ``[N, F]`` and ``[E, G]``. Saved models depend on its values.

    A fragment is a node's Weisfeiler-Lehman colour after up to three rounds, along edges in either direction. Each
    occurrence (the first, the second, ...) of a fragment or of a node's flag has an entry, so that the product of two
    rows counts what the graphs share. Rows have unit length but for collisions, which random signs cancel on average.
    In that count a fragment weighs ``decay ** rounds``, and a flag a tenth.
    """
    sizes, (nodes, flags) = graph_sizes(graph), node_flags.cpu().numpy().nonzero()
    owners, colours = owners_of(sizes).numpy(), _sums(nodes, flags, len(node_flags))
    source, target = (end.long().numpy() for end in graph.edges())
    edges, edge_columns = edge_flags.cpu().numpy().nonzero()
    kinds = np.tile(_sums(edges, edge_columns, len(source)), 2)
    source, target = np.concatenate([source, target]), np.concatenate([target, source])
    first = np.unique(mix(mix((source << 32 | target).astype(np.uint64)) ^ kinds), return_index=True)[1]
    source, target, kinds = source[first], target[first], kinds[first]

    found = [_distinct(owners[nodes], mix(~flags.astype(np.uint64))), _distinct(owners, colours)]
    for _ in range(_RADIUS):
        colours = mix(colours) + _sums(target, mix(colours[source]) ^ kinds, len(colours))
        found.append(_distinct(owners, colours))
    shares = np.repeat([_FLAG_SHARE, *decay ** np.arange(_RADIUS + 1)], [len(level[0]) for level in found])
    rows, codes, counts = map(np.concatenate, zip(*found, strict=True))
    values = np.sqrt(shares / np.bincount(rows, shares * counts)[rows]).astype(np.float32)

    order = rows.argsort(kind="stable")
    repeats = torch.from_numpy(counts[order])
    entries, occurrences = order[owners_of(repeats)], ranges(torch.zeros_like(repeats), repeats).numpy()
    hashes = mix(codes[entries] << _HALF | occurrences.astype(np.uint64)).view(np.int64)
    indptr = offsets_of(torch.from_numpy(np.bincount(rows[entries], minlength=len(sizes))))
    return SparseRows(
        indptr,
        torch.from_numpy(hashes % BUCKETS),
        torch.from_numpy(np.where(hashes < 0, -1, 1) * values[entries]).float(),
    )


class Fragments(nn.Module):
    """A linear model on ``fingerprints``, called like a network. Flags are the columns that held only 0 and 1."""

    node_flags: Tensor
    edge_flags: Tensor
    decay: Tensor

    def __init__(self, in_feats: int, edge_feats: int, out_feats: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(BUCKETS, out_feats)), nn.Parameter(torch.zeros(out_feats))
        self.register_buffer("node_flags", torch.zeros(in_feats, dtype=torch.bool))
        self.register_buffer("edge_flags", torch.zeros(edge_feats, dtype=torch.bool))
        self.register_buffer("decay", torch.ones(()))

    def find_flags(self, x: Tensor, edges: Tensor | None) -> None:
        for flags, columns in ((self.node_flags, x), (self.edge_flags, edges)):
            if columns is not None:
                flags.copy_(((columns == 0) | (columns == 1)).all(0))

    def fingerprints(self, graph: DGLGraph, x: Tensor, edges: Tensor | None, decay: float) -> SparseRows:
        edges = x.new_zeros(graph.num_edges(), 0) if edges is None else edges
        flags = (x > 0.5) & self.node_flags.to(x.device), (edges > 0.5) & self.edge_flags.to(edges.device)
        return fingerprints(graph, *flags, decay)

    def forward(self, graph: DGLGraph, x: Tensor, edges: Tensor | None = None) -> Tensor:
        rows = self.fingerprints(graph, x, edges, float(self.decay))
        return rows.to(self.bias.device).times(self.weight) + self.bias
