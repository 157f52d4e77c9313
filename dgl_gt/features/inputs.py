"""All that a model reads of one graph: as it comes, and by kind once it is prepared."""

from typing import NamedTuple

import torch
from torch import Tensor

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

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(None if part is None else part.to(device) for part in self))  # type: ignore[arg-type]


def optional(edges: Tensor | None) -> tuple[Tensor, ...]:
    """A model's third argument, which one without edge features does not have."""
    return () if edges is None else (edges,)
