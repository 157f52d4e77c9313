"""The trained layers around a network: one that reads the inputs of every kind, and a vote on its outputs."""

import copy
from typing import Literal

import torch
from torch import Tensor, nn

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.features.inputs import Inputs, optional
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.nn.hybrid import HybridTransformer
from dgl_gt.nn.layers import Layer, Linear, is_watched
from dgl_gt.ops import linear, rowwise

Kind = Literal["labels", "graph", "own"]
"""What a member reads: the graph with its known labels, the graph without, or only a node's own features."""

_SPARSE_DROPOUT, _LABEL_DROPOUT = 1.75, 0.5  # as multiples of the dense columns'
_FEW_FEATURES = 16  # of so few, each may be needed
_NETWORK_GAIN = 0.5


class Projection(Layer):
    """Projects the inputs to ``width`` numbers a node, with a dropout that suits each kind.

    ``finish`` adds the labels' prior and a weighted sum of the votes to the network's outputs. A network that starts at
    zero therefore starts from a good linear model, and learns only what that lacks.
    """

    prior: Tensor
    basis: Tensor

    def __init__(
        self,
        known: KnownLabels | None,
        *,
        width: int,
        in_feats: int,
        dense_width: int,
        sparse_width: int,
        num_classes: int,
        dropout: float,
        penalty: float,
    ) -> None:
        super().__init__()
        self.penalty_weight = penalty
        self.dropout, self.spared = dropout, in_feats if in_feats <= _FEW_FEATURES else 0
        self.dense, self.labels = Linear(dense_width, width), None if known is None else Linear(known.width, width)
        self.sparse = nn.Parameter(torch.empty(sparse_width, width)) if sparse_width else None
        self.vote = None if known is None else nn.Parameter(torch.zeros(known.num_votes))
        self.register_buffer("prior", torch.zeros(num_classes))
        self.register_buffer("basis", None if known is None else known.basis.clone())
        self._initialize()

    def _initialize(self) -> None:
        if self.sparse is not None:
            nn.init.normal_(self.sparse, std=0.05)

    def forward(self, inputs: Inputs) -> Tensor:
        """``[N, width]``. Without ``inputs.known`` it is the features' share, to which ``with_labels`` adds."""
        rate, h = self.dropout if self.training else 0.0, None
        if self.sparse is not None and inputs.sparse is not None:
            h = inputs.sparse.times(self.sparse, min(0.9, _SPARSE_DROPOUT * rate))
        return self.with_labels(
            self.dense(_dropped(inputs.dense[:, : self.dense.in_features], rate, self.spared), h), inputs.known
        )

    def with_labels(self, h: Tensor, known: Tensor | None) -> Tensor:
        """Add the share of the label columns, if any. A node's own label is never dropped."""
        if known is None or self.labels is None:
            return h
        rate = _LABEL_DROPOUT * self.dropout if self.training else 0.0
        return self.labels(_dropped(known, rate, self.basis.shape[1] + 1), h)

    def penalty(self) -> Tensor:
        """The group lasso of the dense columns' weights, which turns off those that say nothing."""
        return self.penalty_weight * torch.linalg.vector_norm(self.dense.weight, dim=0).sum()

    def voted(self, known: Tensor | None) -> Tensor:
        """The linear model's outputs."""
        if known is None or self.vote is None:
            return self.prior
        votes = known[:, -len(self.vote) * self.basis.shape[1] :]
        return votes @ torch.kron(self.vote[:, None], self.basis.T.contiguous()) + self.prior

    def finish(self, outputs: Tensor, voted: Tensor) -> Tensor:
        """The final outputs, from the network's and the linear model's."""
        return torch.add(voted.to(outputs.device), outputs, alpha=_NETWORK_GAIN)

    def of_piece(self, columns: Tensor | None, values: Tensor, add: Tensor | None = None) -> Tensor:
        """The share of a ``Piece`` of the dense columns, in evaluation. That of the own columns brings the bias."""
        if columns is None:
            return linear(values, self.dense.weight[:, : values.shape[1]], self.dense.bias)
        return linear(values, self.dense.weight[:, columns], None, add)


def _dropped(x: Tensor, rate: float, spared: int) -> Tensor:
    if not rate:
        return x
    y = rowwise(x, dropout=rate)
    y[:, :spared] = x[:, :spared]
    return y


class Member(nn.Module):
    """A network between the two halves of its projection: a model of ``Inputs``."""

    def __init__(self, network: nn.Module, projection: Projection, kind: Kind) -> None:
        super().__init__()
        self.network, self.projection, self.kind = network, projection, kind

    def penalty(self) -> Tensor:
        return self.projection.penalty()

    def folded(self) -> "Member":
        """For evaluation: the same function with the network's first linear map inside a narrower projection."""
        network = self.network
        if (
            type(network) is not HybridTransformer
            or network.hidden > network.in_feats
            or any(map(is_watched, self.modules()))
        ):
            return self
        projection, weight = copy.deepcopy(self.projection).requires_grad_(False), network.input.weight
        for layer, bias in ((projection.dense, network.input.bias), (projection.labels, 0)):
            if layer is not None:
                layer.weight.data, layer.bias.data = weight @ layer.weight, weight @ layer.bias + bias
        if projection.sparse is not None:
            projection.sparse.data = projection.sparse @ weight.T
        return Member(network.after_input(), projection, self.kind)

    def forward(self, graph: DGLGraph, inputs: Inputs) -> Tensor:
        outputs = self.network(graph, self.projection(inputs), *optional(inputs.edges))
        fits = outputs.shape == (len(inputs.dense), len(self.projection.prior))  # else the trainer says what is wrong
        return self.projection.finish(outputs, self.projection.voted(inputs.known)) if fits else outputs
