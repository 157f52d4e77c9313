"""All that a model reads of one graph: as it comes, and by kind once it is prepared."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.blocks import RowBlocks, is_large
from dgl_gt.features.context import Piece
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.features.sparse import SparseRows


class Raw(NamedTuple):
    """The fields of a ``Dataset`` that have these names."""

    features: Tensor
    edge_features: Tensor | None = None
    edge_times: Tensor | None = None


class Inputs(NamedTuple):
    """A row a node: standardised features and context, sparse features, and the columns of ``KnownLabels``.

    ``edges`` has a row a stored edge, if the network reads those.
    """

    dense: Tensor
    sparse: SparseRows | None = None
    known: Tensor | None = None
    edges: Tensor | None = None

    def take(self, nodes: Tensor, edges: Tensor | None = None) -> "Inputs":
        """The rows of these distinct, ascending nodes, with the ``edges`` of their graph in place of its own."""
        edges = None if edges is None else edges.to(self.dense.device)
        if len(nodes) == len(self.dense):
            return self._replace(edges=edges)
        sparse, known = self.sparse and self.sparse.take(nodes), None if self.known is None else self.known[nodes]
        return Inputs(self.dense[nodes], sparse, known, edges)

    def own_columns(self, count: int) -> Tensor:
        """The first dense columns, which come from a node's own features."""
        return self.dense[:, :count].detach()

    def whole(self) -> "Inputs":
        return self

    def without_edges(self) -> "Inputs":
        return self._replace(edges=None)

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(None if part is None else part.to(device) for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Streamed:
    """``Inputs`` whose dense columns are too large to hold. They are made when they are needed, from the features.

    Attributes:
        held: some ascending nodes, and their dense rows.
    """

    preprocess: Preprocessor
    graph: DGLGraph
    features: RowBlocks
    sparse: SparseRows | None = None
    edges: Tensor | None = None
    held: tuple[Tensor, Tensor] | None = None

    def take(self, nodes: Tensor, edges: Tensor | None = None) -> Inputs:
        """As that of ``Inputs``. If any rows are held, these must be among them."""
        if self.held is None:
            dense = self.preprocess(self.graph, self.features, nodes)
        else:
            dense = self.held[1].index_select(0, torch.searchsorted(self.held[0], nodes).to(self.held[1].device))
        sparse = self.sparse and self.sparse.take(nodes)
        return Inputs(dense, sparse, None, None if edges is None else edges.to(dense.device))

    def whole(self) -> Inputs:
        return Inputs(self.preprocess(self.graph, self.features), self.sparse, None, self.edges)

    def whole_if_small(self) -> "Inputs | Streamed":
        return self if is_large(len(self.features), self.preprocess.width) else self.whole()

    def holding(self, nodes: Tensor | None) -> "Streamed":
        """With the rows of these ascending nodes, or with none."""
        return replace(self, held=None if nodes is None else (nodes, self.preprocess(self.graph, self.features, nodes)))

    def pieces(self) -> Iterator[Piece]:
        """The dense columns of all nodes."""
        return self.preprocess.pieces(self.graph, self.features, None)

    def own_columns(self, count: int) -> Tensor:
        """The first columns, which come from a node's own features."""
        return self.preprocess.own_columns(self.features)[:, :count]

    def without_edges(self) -> "Streamed":
        return replace(self, edges=None)

    def to(self, device: torch.device) -> "Streamed":
        """``preprocess`` must be there already."""
        sparse, edges = (None if part is None else part.to(device) for part in (self.sparse, self.edges))
        return replace(self, sparse=sparse, edges=edges, held=self.held and (self.held[0], self.held[1].to(device)))  # type: ignore[arg-type]


def optional(edges: Tensor | None) -> tuple[Tensor, ...]:
    """A model's third argument, which one without edge features does not have."""
    return () if edges is None else (edges,)
