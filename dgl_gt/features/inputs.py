"""All that a node-level model reads, by kind."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_gt.features.sparse import SparseRows


class Inputs(NamedTuple):
    """A row a node: standardised features and context, sparse features, and the columns of ``KnownLabels``."""

    dense: Tensor
    sparse: SparseRows | None = None
    known: Tensor | None = None

    def take(self, nodes: Tensor) -> "Inputs":
        """The rows of these distinct, ascending nodes."""
        if len(nodes) == len(self.dense):
            return self
        sparse, known = self.sparse and self.sparse.take(nodes), None if self.known is None else self.known[nodes]
        return Inputs(self.dense[nodes], sparse, known)

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(None if part is None else part.to(device) for part in self))  # type: ignore[arg-type]
