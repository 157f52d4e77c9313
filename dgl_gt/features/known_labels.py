"""Known labels as inputs.

A node's columns hold its own label if that is visible, and *votes*: estimates of its label from the visible labels of
other nodes. A label that is not visible reaches no column of any node, so no network can hand it back.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_gt.data.dataset import is_labelled
from dgl_gt.features import similarity
from dgl_gt.features.inputs import Inputs
from dgl_gt.features.scaling import Scaler
from dgl_gt.features.similarity import Kernel
from dgl_gt.graph.edges import flows_of
from dgl_gt.graph.structure import Structure
from dgl_gt.ops.shift import shift_of

_LIMIT = 20.0  # columns are cut off at this many standard deviations
_GRAPH_PENALTY, _FEATURE_PENALTY = 1.0, 5.0


class KnownLabels(nn.Module):
    """Maps visible labels to ``[N, width]``: own label and flag, the log mass of each average, and then the votes.

    The votes are the labels' means along each path pattern of one and two hops and under a diffusion and, with
    ``ridges``, their ridge regressions on shared neighbours and, given ``in_feats``, on features and smoothed features.
    A label is ``rank`` numbers: more outputs than that are projected on a random orthonormal ``basis``.
    """

    basis: Tensor
    share: Tensor  # of the nodes whose labels were known in training

    def __init__(self, num_classes: int, rank: int, directed: bool, ridges: bool, in_feats: int) -> None:
        super().__init__()
        self.options = {"rank": rank, "directed": directed, "ridges": ridges, "in_feats": in_feats}
        self.flows, self.ridges, self.in_feats = flows_of("both" if directed else "undirected"), ridges, in_feats
        averages = len(self.flows) + len(self.flows) ** 2 + 1
        self.rank, self.num_votes = rank, averages + ridges * (len(self.flows) + 2 * (in_feats > 0))
        self.width = rank + 1 + averages + self.num_votes * rank
        directions = torch.randn(num_classes, rank, generator=torch.Generator().manual_seed(0))
        self.register_buffer("basis", torch.eye(rank) if rank == num_classes else torch.linalg.qr(directions).Q)
        self.register_buffer("share", torch.ones(()))
        self.scaler = Scaler(self.width)

    def kernels(self, structure: Structure, inputs: Inputs) -> list[Kernel]:
        """What ``forward`` needs of a graph beside its labels."""
        like = self.basis
        kernels = [similarity.shared_neighbors(structure, flow, like.device) for flow in self.flows if self.ridges]
        if self.ridges and self.in_feats:
            kernel = similarity.shared_features(inputs.dense[:, : self.in_feats].detach(), inputs.sparse)
            kernels += [kernel, similarity.smoothed(kernel, structure, like.device)]
        return [similarity.with_unit_diagonal(kernel, structure, like) for kernel in kernels]

    def fit(self, structure: Structure, kernels: list[Kernel], labels: Tensor, visible: Tensor) -> None:
        """Note how common these labels are, and the columns' scale when the ``visible`` ones are shown."""
        self.share.fill_(is_labelled(labels).float().mean())
        columns = self._unscaled(structure, kernels, labels, visible)
        self.scaler.fit(columns[:: 1 + len(columns) // 2**17], keep_flags=False)
        votes = slice(-self.num_votes * self.rank, None)  # a vote keeps its zero, and one scale for all classes
        spread = columns[:, votes].var(0, correction=0).view(self.num_votes, -1).mean(1).sqrt().clamp(min=1e-4)
        self.scaler.mean[votes], self.scaler.std[votes] = 0, spread.repeat_interleave(self.rank)

    def forward(self, structure: Structure, kernels: list[Kernel], labels: Tensor, visible: Tensor) -> Tensor:
        """``visible`` is boolean ``[N]``, and no other row of ``labels`` is read."""
        columns = self._unscaled(structure, kernels, labels, visible)
        return columns.sub_(self.scaler.mean).div_(self.scaler.std).clamp_(-_LIMIT, _LIMIT)

    def _unscaled(self, structure: Structure, kernels: list[Kernel], labels: Tensor, visible: Tensor) -> Tensor:
        shown, device = labels[visible].to(self.basis.device), self.basis.device
        if shown.is_floating_point():
            codes = (shown - shown.nanmean(0)).nan_to_num().to(self.basis) @ self.basis
        else:
            codes = self.basis[shown] - self.basis[shown].mean(0)
        signal = self.basis.new_zeros(len(labels), self.rank + 1)
        signal[visible] = F.pad(codes, (0, 1), value=1)
        as_common = signal * (self.share * len(labels) / max(1, len(shown)))  # so masses compare with training's
        means = [shift_of(structure, flow, "mean", device) for flow in self.flows]
        averages = [mean(as_common) for mean in means]
        averages += [mean(each) for each in averages for mean in means]
        averages.append(similarity.diffused(structure, as_common).sub_(as_common, alpha=0.1))
        masses = [each[:, -1:].clamp(min=0) for each in averages]
        votes = [each[:, :-1].div_(mass + 1e-6) for each, mass in zip(averages, masses, strict=True)]
        targets, known = signal[:, :-1].contiguous(), signal[:, -1:]
        for index, kernel in enumerate(kernels):
            penalty = _GRAPH_PENALTY if index < len(self.flows) else _FEATURE_PENALTY
            votes.append(similarity.ridge(kernel, targets, known, penalty))
        return torch.cat([signal, *((mass + 0.01).log() for mass in masses), *votes], 1)
