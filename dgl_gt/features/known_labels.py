"""Known labels as inputs.

A node's columns hold its own label if that is visible, and *votes*: estimates of its label from the visible labels of
other nodes. A label that is not visible reaches no column of any node, so no network can hand it back.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_gt.data.blocks import Block, row_slices
from dgl_gt.data.dataset import is_labelled
from dgl_gt.features import similarity
from dgl_gt.features.inputs import Inputs, Streamed
from dgl_gt.features.scaling import Scaler
from dgl_gt.features.similarity import Kernel
from dgl_gt.graph.edges import flows_of
from dgl_gt.graph.reach import Reach
from dgl_gt.graph.structure import Structure
from dgl_gt.ops.shift import shift_of

_LIMIT = 20.0  # columns are cut off at this many standard deviations
_GRAPH_PENALTY, _FEATURE_PENALTY = 1.0, 5.0
_FIT_ROWS = 2**17


class KnownLabels(nn.Module):
    """Maps visible labels to ``[N, width]``: own label and flag, the log mass of each average, and then the votes.

    The votes are the labels' means along each path pattern of one and two hops and under a diffusion of ``steps``. With
    ``ridges`` they include regressions on shared neighbours and, given ``in_feats``, on features and smoothed ones.
    A label is ``rank`` numbers: more outputs than that are projected on a random orthonormal ``basis``.
    """

    basis: Tensor
    share: Tensor  # of the nodes whose labels were known in training

    def __init__(
        self, num_classes: int, rank: int, directed: bool, ridges: bool, in_feats: int, steps: int = 10
    ) -> None:
        super().__init__()
        self.options = {"rank": rank, "directed": directed, "ridges": ridges, "in_feats": in_feats, "steps": steps}
        self.flows, self.ridges, self.in_feats = flows_of("both" if directed else "undirected"), ridges, in_feats
        averages = len(self.flows) + len(self.flows) ** 2 + 1
        self.rank, self.num_votes = rank, averages + ridges * (len(self.flows) + 2 * (in_feats > 0))
        self.width = rank + 1 + averages + self.num_votes * rank
        directions = torch.randn(num_classes, rank, generator=torch.Generator().manual_seed(0))
        self.register_buffer("basis", torch.eye(rank) if rank == num_classes else torch.linalg.qr(directions).Q)
        self.register_buffer("share", torch.ones(()))
        self.scaler = Scaler(self.width)

    def kernels(self, structure: Structure, inputs: Inputs | Streamed) -> list[Kernel]:
        """What ``forward`` needs of a graph beside its labels."""
        like = self.basis
        kernels = [similarity.shared_neighbors(structure, flow, like.device) for flow in self.flows if self.ridges]
        if self.ridges and self.in_feats:
            kernel = similarity.shared_features(inputs.own_columns(self.in_feats), inputs.sparse)
            kernels += [kernel, similarity.smoothed(kernel, structure, like.device)]
        return [similarity.with_unit_diagonal(kernel, structure, like) for kernel in kernels]

    def fit(self, structure: Structure, kernels: list[Kernel], labels: Tensor, visible: Tensor) -> None:
        """Note how common these labels are, and the columns' scale when the ``visible`` ones are shown."""
        self.share.fill_(is_labelled(labels).float().mean())
        some = Reach(structure, torch.arange(0, len(labels), 1 + len(labels) // _FIT_ROWS))
        columns = torch.cat([block for _, block in self._unscaled(some, kernels, labels, visible)])
        self.scaler.fit(columns, keep_flags=False)
        votes = slice(-self.num_votes * self.rank, None)  # a vote keeps its zero, and one scale for all classes
        spread = columns[:, votes].var(0, correction=0).view(self.num_votes, -1).mean(1).sqrt().clamp(min=1e-4)
        self.scaler.mean[votes], self.scaler.std[votes] = 0, spread.repeat_interleave(self.rank)

    def forward(
        self, structure: Structure, kernels: list[Kernel], labels: Tensor, visible: Tensor, nodes: Tensor | None = None
    ) -> Tensor:
        """For all nodes, or some ascending ones. ``visible`` is boolean ``[N]``: no other row of ``labels`` is read."""
        return torch.cat([block for _, block in self.blocks(structure, kernels, labels, visible, nodes)])

    def blocks(
        self, structure: Structure, kernels: list[Kernel], labels: Tensor, visible: Tensor, nodes: Tensor | None
    ) -> Iterator[Block]:
        """The same, in consecutive blocks of rows."""
        for rows, block in self._unscaled(Reach(structure, nodes), kernels, labels, visible):
            yield rows, block.sub_(self.scaler.mean).div_(self.scaler.std).clamp_(-_LIMIT, _LIMIT)

    def _unscaled(self, reach: Reach, kernels: list[Kernel], labels: Tensor, visible: Tensor) -> Iterator[Block]:
        signal = self._signal(labels, visible)
        as_common = signal * (
            self.share * len(labels) / max(1, int(visible.sum()))
        )  # so masses compare with training's
        means = [shift_of(reach.structure, flow, "mean", signal.device) for flow in self.flows]
        near, own = reach.cut(as_common, None, 2), reach.cut(as_common, None)
        averages = [mean.toward(reach, 1)(near) for mean in means]
        means = [mean.toward(reach, 0) for mean in means]
        averages = [reach.cut(each, 1) for each in averages] + [mean(each) for each in averages for mean in means]
        averages.append(similarity.diffused(reach, as_common, steps=self.options["steps"]).sub_(own, alpha=0.1))
        del as_common, near, own
        ridges = []
        for index, kernel in enumerate(kernels):
            penalty = _GRAPH_PENALTY if index < len(self.flows) else _FEATURE_PENALTY
            ridges.append(
                reach.cut(similarity.ridge(kernel, signal[:, :-1].contiguous(), signal[:, -1:], penalty), None)
            )
        signal = reach.cut(signal, None)
        for rows in row_slices(len(signal)):
            sums = torch.stack([each[rows] for each in averages], 1)
            masses = sums[:, :, -1].clamp(min=0)
            votes = (sums[:, :, :-1] / (masses[:, :, None] + 1e-6)).flatten(1)
            yield rows, torch.cat([signal[rows], (masses + 0.01).log(), votes, *(each[rows] for each in ridges)], 1)

    def _signal(self, labels: Tensor, visible: Tensor) -> Tensor:
        """``[N, rank + 1]``: a visible label's code less their mean, and a flag."""
        rows = visible.nonzero()[:, 0]
        shown = labels[rows].to(self.basis.device)
        if shown.is_floating_point():
            codes = (shown - shown.nanmean(0)).nan_to_num().to(self.basis) @ self.basis
        else:
            shares = shown.bincount(minlength=len(self.basis)).to(self.basis) / max(1, len(shown))
            codes = (self.basis - shares @ self.basis).index_select(0, shown)
        signal = self.basis.new_zeros(len(labels), self.rank + 1)
        return signal.index_copy_(0, rows.to(signal.device), F.pad(codes, (0, 1), value=1))
