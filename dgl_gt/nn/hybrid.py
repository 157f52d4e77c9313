"""A transformer that trains well when deep: each layer adds a self path and a convolution to its attention."""

import copy
from collections.abc import Sequence

from torch import Tensor, nn

from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.nn.attention import Attention
from dgl_gt.nn.edges import EdgeInput, Edges, call_part, edge_feats_of
from dgl_gt.nn.executor import by_rows
from dgl_gt.nn.layers import Layer, Linear, Rowwise, is_watched
from dgl_gt.nn.networks import Network
from dgl_gt.nn.stack import Stack


class HybridBlock(Layer):
    """``y = x + dropout(W relu(layer_norm(local(x) + attention(x))))``.

    ``local`` is a graph filter. Its first term is the self path, which attention would mix with the neighbours, and its
    second can keep the degree, which a softmax erases. Both parts are modules ``(graph, [N, hidden]) -> [N, hidden]``.
    Without ``residual``, ``x`` is not added.
    """

    def __init__(
        self, hidden: int, local: nn.Module, attention: nn.Module, dropout: float = 0.0, residual: bool = True
    ) -> None:
        super().__init__()
        self.hidden, self.local, self.attention, self.residual = hidden, local, attention, residual
        self.activate, self.out = Rowwise(hidden, relu=True), Linear(hidden, hidden, dropout=dropout)

    @property
    def edge_feats(self) -> int:
        return edge_feats_of(self.local, self.attention)

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        structure = structure_of(graph, x)
        mixed = call_part(self.attention, structure, x, edge_features)  # first, while no other large tensor is held
        filtered = call_part(self.local, structure, x, edge_features)
        spent = isinstance(self.attention, Attention) and not is_watched(self.attention) and mixed.dtype == x.dtype
        return by_rows(self._merged, mixed, filtered, x, overwrite=mixed if spent else None)

    def _merged(self, mixed: Tensor, filtered: Tensor, x: Tensor) -> Tensor:
        return self.out(self.activate(filtered + mixed), x if self.residual else None)


class HybridTransformer(Network):
    """``HybridBlock``s on ``dropout(relu(Linear(x)))``. Nothing normalises their sum, so the head reads every layer."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        blocks: Sequence[HybridBlock],
        dropout: float = 0.0,
        readout: str | None = None,
        edge_feats: int = 0,
        repeats: int = 1,
    ) -> None:
        super().__init__(in_feats, blocks[0].hidden, out_feats, readout, edge_feats, edge_feats_of(*blocks))
        self.input, self.activate = Linear(in_feats, self.hidden), Rowwise(relu=True, dropout=dropout)
        self.blocks = Stack(blocks, repeats)

    @property
    def _node_width(self) -> int:
        return 5 * self.hidden  # input, attention's output, and the filter's three at most

    @property
    def resident_width(self) -> int:
        return self.whole_width - 3 * self.hidden  # all but the keys and values is read and written in order

    def after_input(self) -> "HybridTransformer":
        """For evaluation: this network on the outputs of ``input``, which it overwrites. It shares the weights."""
        rest = copy.copy(self)
        rest._modules, rest.in_feats = {**self._modules, "input": None}, self.hidden
        return rest

    def stem(self, structure: Structure, x: Tensor, edges: Edges | None) -> Tensor:
        if self.input is None:
            return x.relu_()
        return by_rows(lambda rows: self.activate(self.input(rows)).to(x.dtype), x)

    def body(self, structure: Structure, h: Tensor, edges: Edges | None) -> Tensor:
        for block in self.blocks.in_turn():
            h = call_part(block, structure, h, edges)
        return h
