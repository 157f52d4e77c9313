"""A model of nodes with a head that scores pairs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.features.inputs import Inputs, optional
from dgl_gt.features.scaling import Scaler
from dgl_gt.links import paths
from dgl_gt.links.likeness import Likeness
from dgl_gt.nn.layers import Layer, Linear, Rowwise

EMBEDDING = 32  # the network's outputs
_HIDDEN = 64


class Pairs(NamedTuple):
    """Pairs to be told apart, and their graph's inputs.

    Attributes:
        ends: ``[P, 2]``.
        columns: each pair's ``Paths`` and cosines.
        nearby: boolean ``[P]``. Those pairs are links or ``nearby_non_edges``, and the others links or random ones.
        offsets: ``[P]``, what the way of drawing them adds to a pair's log-odds of being a link.
    """

    nodes: Inputs
    ends: Tensor
    columns: Tensor
    nearby: Tensor
    offsets: Tensor

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(*(part.to(device) for part in self))  # type: ignore[arg-type]


class LinkHead(Layer):
    """All that stands around the network: a projection of its inputs, and a perceptron on pairs of its outputs.

    The perceptron reads the product and the sum of the two ends, and the pair's columns. In a ``directed`` graph the
    target passes through a linear map first. It gives the log-odds of a link against a random non-edge.
    """

    def __init__(self, dense_width: int, width: int, dropout: float, directed: bool, alike: int, rank: int) -> None:
        super().__init__()
        self.directed, self.drop = directed, Rowwise(dropout=dropout)
        self.project = Linear(dense_width, width) if width else nn.Identity()
        self.likeness = Likeness(alike, rank)
        self.scaler = Scaler(columns := paths.WIDTH + self.likeness.count)
        self.turn = Linear(EMBEDDING, EMBEDDING) if directed else nn.Identity()
        self.of_pair, self.of_ends = Linear(columns, _HIDDEN), Linear(2 * EMBEDDING, _HIDDEN)
        self.hidden, self.out, self.direct = Linear(_HIDDEN, _HIDDEN), Linear(_HIDDEN, 1), Linear(columns, 1)
        self.activate = Rowwise(relu=True)
        self.nearby_bias = nn.Parameter(torch.zeros(()))

    def _initialize(self) -> None:
        nn.init.zeros_(self.nearby_bias)

    def features(self, inputs: Inputs) -> Tensor:
        """What the network reads."""
        return self.project(self.drop(inputs.dense))

    def forward(self, embeddings: Tensor, ends: Tensor, columns: Tensor) -> Tensor:
        """``[P]``."""
        source, target = embeddings.index_select(0, ends[:, 0]), self.turn(embeddings.index_select(0, ends[:, 1]))
        h = self.of_ends(torch.cat([source * target, source + target], 1), self.of_pair(x := self.scaler(columns)))
        return self.out(self.activate(self.hidden(h := self.activate(h)), h), self.direct(x))[:, 0]


class LinkModel(nn.Module):
    """Maps a graph and ``Pairs`` to two logits a pair: of a non-edge, and of a link."""

    def __init__(self, network: nn.Module, head: LinkHead) -> None:
        super().__init__()
        self.network, self.head = network, head

    def forward(self, graph: DGLGraph, pairs: Pairs) -> Tensor:
        embeddings = self.network(graph, self.head.features(pairs.nodes), *optional(pairs.nodes.edges))
        if embeddings.shape != (expected := (graph.num_nodes(), EMBEDDING)):
            raise ValueError(f"the model must give {list(expected)}, a row a node, got {list(embeddings.shape)}.")
        odds = self.head(embeddings, pairs.ends, pairs.columns) + pairs.offsets + pairs.nearby * self.head.nearby_bias
        return F.pad(odds[:, None], (1, 0))
