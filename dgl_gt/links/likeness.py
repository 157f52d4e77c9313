"""How alike two nodes are, as cosines that need no training."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_gt.features.similarity import diffused
from dgl_gt.graph.hashing import keyed_normal
from dgl_gt.graph.structure import Structure
from dgl_gt.ops.shift import shift_of

_PAIRS_AT_ONCE = 2**11


class Likeness(nn.Module):
    """Gives each node ``count`` unit vectors of ``rank`` numbers.

    One is a random signal after a diffusion, which nodes of one community share. Given ``in_feats``, three more are the
    features' principal components: as they are, smoothed over two hops, and diffused.
    """

    basis: Tensor

    def __init__(self, in_feats: int, rank: int) -> None:
        super().__init__()
        self.count = 4 if in_feats else 1
        self.register_buffer("basis", torch.zeros(in_feats, rank))

    def fit(self, x: Tensor, weights: Tensor) -> None:
        """On standardised rows, whose first ``in_feats`` columns count by their ``weights``."""
        in_feats, rank = self.basis.shape
        if in_feats:
            x, weights = x[:, :in_feats] * weights[:in_feats], weights[:in_feats, None]
            vectors = torch.pca_lowrank(x, q=min(rank, *x.shape), niter=4)[2]
            self.basis[:, : vectors.shape[1]] = weights * vectors

    def forward(self, structure: Structure, x: Tensor) -> Tensor:
        """``[N, count, rank]``."""
        signals = [diffused(structure, keyed_normal(structure.keys, 0, range(self.basis.shape[1])).to(x), steps=6)]
        if len(self.basis):
            own = x[:, : len(self.basis)] @ self.basis
            shift = shift_of(structure, "undirected", "symmetric", x.device, loops=True)
            signals += [own, shift(shift(own)), diffused(structure, own, loops=True)]
        return F.normalize(torch.stack(signals, 1), dim=2)


def cosines(vectors: Tensor, pairs: Tensor) -> Tensor:
    """``[P, count]``, from what ``Likeness`` gave."""
    blocks = pairs.to(vectors.device).split(_PAIRS_AT_ONCE)
    return torch.cat([vectors[block[:, 0]].mul_(vectors[block[:, 1]]).sum(2) for block in blocks])
