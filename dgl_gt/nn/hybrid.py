"""A transformer that trains well when deep: each layer adds a self path and a convolution to its attention."""

from collections.abc import Sequence

from torch import Tensor, nn

from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.nn.executor import graph_for
from dgl_gt.nn.layers import Layer, Linear, Rowwise
from dgl_gt.nn.networks import Network


class HybridBlock(Layer):
    """``y = x + dropout(W relu(layer_norm(local(x) + attention(x))))``.

    ``local`` is a graph filter. Its first term is the self path, which attention would mix with the neighbours, and its
    second can keep the degree, which a softmax erases. Both parts are modules ``(graph, [N, hidden]) -> [N, hidden]``.
    """

    def __init__(self, hidden: int, local: nn.Module, attention: nn.Module, dropout: float = 0.0) -> None:
        super().__init__()
        self.hidden, self.local, self.attention = hidden, local, attention
        self.activate, self.out, self.merge = (
            Rowwise(hidden, relu=True),
            Linear(hidden, hidden),
            Rowwise(dropout=dropout),
        )

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        structure = structure_of(graph, x)
        y = self.local(graph_for(self.local, structure), x) + self.attention(graph_for(self.attention, structure), x)
        return self.merge(self.out(y := self.activate(y)), x)


class HybridTransformer(Network):
    """``HybridBlock``s on ``dropout(relu(Linear(x)))``. Nothing normalises their sum, so the head reads every layer."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        blocks: Sequence[HybridBlock],
        dropout: float = 0.0,
        readout: str | None = None,
    ) -> None:
        super().__init__(in_feats, blocks[0].hidden, out_feats, readout)
        self.input, self.activate = Linear(in_feats, self.hidden), Rowwise(relu=True, dropout=dropout)
        self.blocks = nn.ModuleList(blocks)

    @property
    def whole_width(self) -> int:
        return 5 * self.hidden  # input, its filtered form, keys, values, output

    def stem(self, structure: Structure, x: Tensor) -> Tensor:
        return self.activate(self.input(x)).to(x.dtype)

    def body(self, structure: Structure, h: Tensor) -> Tensor:
        for block in self.blocks:
            h = block(graph_for(block, structure), h)
        return h
