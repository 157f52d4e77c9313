"""Context features: a fixed bank of graph filters, run on the whole graph before it is sampled.

A uniform sample of a share p of the nodes keeps p^2 of the edges, so what a model learns from the sample's edges does
not hold on the whole graph. These features are a convolutional positional encoding that sampling cannot damage.
They read no labels.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.edges import Flow
from dgl_gt.graph.structure import Structure, structure_of
from dgl_gt.ops.shift import shift_of

_FIT_ROWS = 2**15


class Context(nn.Module):
    """Signals averaged along every path pattern of in- and out-edges, up to a number of hops.

    The signals are each node's log degrees and their is-zero flags, for up to ``hops``, and its features, for up to
    ``feature_hops``. Features wider than ``components`` are first cut to their leading principal components.
    One more column a path counts its walks, as the log of a constant signal under the symmetrically normalised shift.
    """

    basis: Tensor | None

    def __init__(
        self, in_feats: int, directed: bool, hops: int = 4, feature_hops: int = 2, components: int = 16
    ) -> None:
        super().__init__()
        check_counts(least=0, context_hops=hops, context_feature_hops=feature_hops)
        check_counts(context_components=components)
        if max(hops, feature_hops) > 8:
            raise ValueError(f"context features take at most 8 hops, got {max(hops, feature_hops)}.")
        self.flows: tuple[Flow, ...] = ("in", "out") if directed else ("undirected",)
        self.hops, self.feature_hops = hops, feature_hops
        wide = feature_hops and in_feats > components
        self.register_buffer("basis", torch.zeros(in_feats, components) if wide else None)
        structure_paths, feature_paths = (
            sum(len(self.flows) ** hop for hop in range(1, most + 1)) for most in (hops, feature_hops)
        )
        signals = 2 * len(self.flows)
        self.width = signals + (signals + 1) * structure_paths + min(in_feats, components) * feature_paths

    def fit(self, x: Tensor) -> None:
        """Find the principal components of the training rows ``[n, in_feats]``, with torch's global generator."""
        if self.basis is not None:
            x = x[torch.randperm(len(x))[:_FIT_ROWS]]
            vectors = torch.pca_lowrank(x, q=min(self.basis.shape[1] + 8, *x.shape), niter=4)[2]
            self.basis[:, : vectors.shape[1]] = vectors[:, : self.basis.shape[1]]

    def forward(self, graph: DGLGraph | Structure, x: Tensor) -> Iterator[Tensor]:
        """Groups of columns ``[N, .]``, ``width`` in all, one at a time so that they need not be held twice."""
        structure = structure_of(graph)
        degrees = torch.stack([structure.adjacency(flow).degrees for flow in self.flows], 1).to(x)
        signals = torch.cat([degrees.log1p(), (degrees == 0).to(x)], 1)
        yield signals
        yield from self._along_paths(structure, signals, self.hops)
        for walks in self._along_paths(structure, x.new_ones(len(x), 1), self.hops, "symmetric"):
            yield (walks + 0.01).log()
        yield from self._along_paths(structure, x if self.basis is None else x @ self.basis, self.feature_hops)

    def _along_paths(self, structure: Structure, x: Tensor, hops: int, aggregation: str = "mean") -> Iterator[Tensor]:
        for flow in self.flows if hops else ():
            shift = shift_of(structure, flow, aggregation, x.device)
            shifted = shift(x)
            yield shifted
            yield from self._along_paths(structure, shifted, hops - 1, aggregation)
