"""Context features: a fixed bank of graph filters, run on the whole graph before it is sampled.

A uniform sample of a share p of the nodes keeps p^2 of the edges, so what a model learns from the sample's edges does
not hold on the whole graph. These features are a convolutional positional encoding that sampling cannot damage.
They read no labels.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.blocks import row_slices
from dgl_gt.features.heights import SCALES, heights
from dgl_gt.graph.edges import Flow
from dgl_gt.graph.reach import Reach
from dgl_gt.graph.structure import structure_of
from dgl_gt.memory import allocate
from dgl_gt.ops import linear
from dgl_gt.ops.shift import shift_of

_FIT_ROWS = 2**15
_BLOCK_ROWS = 2**15


class Piece(NamedTuple):
    """Some rows of some columns."""

    rows: slice | Tensor
    columns: Tensor | None
    values: Tensor


class Context(nn.Module):
    """Signals averaged along every path pattern of in- and out-edges, up to a number of hops.

    The signals are each node's log degrees and their is-zero flags, for up to ``hops``, and its features, for up to
    ``feature_hops``. Features wider than ``components`` are first cut to their leading principal components.
    One more column a path counts its walks, as the log of a constant signal under the symmetrically normalised shift.
    With ``height_steps``, a node's ``heights`` travel with its degrees.
    """

    basis: Tensor | None

    def __init__(
        self,
        in_feats: int,
        directed: bool,
        hops: int = 4,
        feature_hops: int = 2,
        components: int = 16,
        height_steps: int = 0,
    ) -> None:
        super().__init__()
        check_counts(least=0, context_hops=hops, context_feature_hops=feature_hops, context_height_steps=height_steps)
        check_counts(context_components=components)
        if max(hops, feature_hops) > 8:
            raise ValueError(f"context features take at most 8 hops, got {max(hops, feature_hops)}.")
        if height_steps and not directed:
            raise ValueError(
                "context_height_steps orders nodes by their edges' direction, but the graph is undirected."
            )
        self.flows: tuple[Flow, ...] = ("in", "out") if directed else ("undirected",)
        self.hops, self.feature_hops, self.height_steps = hops, feature_hops, height_steps
        wide = feature_hops and in_feats > components
        self.register_buffer("basis", torch.zeros(in_feats, components) if wide else None)
        signals = self._signals = 2 * len(self.flows) + (SCALES if height_steps else 0)
        self.carried_width = min(in_feats, components) if feature_hops else 0
        self.width = signals + (signals + 1) * self._paths(hops) + self.carried_width * self._paths(feature_hops)

    def fit(self, x: Tensor) -> None:
        """Find the principal components of the training rows ``[n, in_feats]``, with torch's global generator."""
        if self.basis is not None:
            x = x[torch.randperm(len(x))[:_FIT_ROWS]]
            vectors = torch.pca_lowrank(x, q=min(self.basis.shape[1] + 8, *x.shape), niter=4)[2]
            self.basis[:, : vectors.shape[1]] = vectors[:, : self.basis.shape[1]]

    def carried(self, x: Tensor) -> Tensor:
        """What travels along the paths, of some rows of features."""
        return x[:, : self.carried_width] if self.basis is None else linear(x, self.basis.T)

    def forward(self, graph: DGLGraph | Reach, carried: Tensor) -> Iterator[Piece]:
        """Its ``width`` columns, piece by piece, so that they need not be held together.

        They have a row for each of a ``Reach``'s nodes, and ``carried`` is then at ``feature_hops``.
        """
        reach, like = graph if isinstance(graph, Reach) else Reach(structure_of(graph)), carried.new_empty(0)
        first, paths = self._signals, self._paths(self.hops)
        pieces = self._along_paths(reach, carried, self.feature_hops, "mean", first + (first + 1) * paths)
        del carried  # that generator frees it
        yield from pieces
        degrees = torch.stack([reach.structure.adjacency(flow).degrees.to(like) for flow in self.flows], 1)
        signals = torch.cat([(degrees := reach.cut(degrees, None, self.hops)).log1p(), (degrees == 0).to(like)], 1)
        if self.height_steps:
            signals = torch.cat(
                [signals, reach.cut(heights(reach.structure, self.height_steps, like), None, self.hops)], 1
            )
        yield from _pieces(reach, signals, self.hops, torch.arange(first))
        pieces = self._along_paths(reach, signals, self.hops, "mean", first)
        del degrees, signals
        yield from pieces
        ones = like.new_ones(reach.count(self.hops), 1)
        for piece in self._along_paths(reach, ones, self.hops, "symmetric", first * (1 + paths)):
            yield piece._replace(values=(piece.values + 0.01).log_())

    def _paths(self, hops: int) -> int:
        return sum(len(self.flows) ** hop for hop in range(1, hops + 1))

    def _along_paths(self, reach: Reach, x: Tensor, hops: int, aggregation: str, first: int) -> Iterator[Piece]:
        """From the column ``first`` on, a path comes before those that go on from it, and those before its siblings.

        All paths of one length share a sparse product, whose cost on a large graph is that of finding the rows.
        """
        width = x.shape[1]
        columns = torch.arange(first - width, first)
        for left in reversed(range(hops)):
            shifts = [shift_of(reach.structure, flow, aggregation, x.device).toward(reach, left) for flow in self.flows]
            columns = torch.cat([columns + width * (1 + n * (1 + self._paths(left))) for n in range(len(shifts))])
            y = allocate(x, reach.count(left) if left else 0, len(columns))  # the last hop is never whole
            for rows in row_slices(reach.count(left), _BLOCK_ROWS):
                block = torch.cat([shift.rows(rows)(x) for shift in shifts], 1)
                if left:
                    y[rows] = block
                else:
                    yield Piece(rows, columns, block)
            x = y
            yield from _pieces(reach, x, left, columns) if left else ()


def _pieces(reach: Reach, x: Tensor, hops: int, columns: Tensor) -> Iterator[Piece]:
    places = reach.places(hops)
    for rows in row_slices(reach.count(), _BLOCK_ROWS):
        yield Piece(rows, columns, x[rows] if places is None else x.index_select(0, places[rows].to(x.device)))
