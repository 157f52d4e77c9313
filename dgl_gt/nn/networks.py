"""Whole models: a stem and a body that embed the nodes, an optional readout, and a head."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.nn.attention import ExphormerAttention
from dgl_gt.nn.edges import EdgeInput, Edges, EdgeSum, call_part, check_edges, edge_feats_of, edges_of
from dgl_gt.nn.executor import by_rows, graph_for
from dgl_gt.nn.filters import FilterStack
from dgl_gt.nn.layers import FeedForward, Layer, Linear, Rowwise
from dgl_gt.nn.readout import Readout
from dgl_gt.nn.stack import Stack

Given = Tensor | Callable[[], Tensor]


class Network(Layer):
    """Maps a graph and its features ``[N, in_feats]`` to ``[N, out_feats]``, or with a readout to ``[B, out_feats]``.

    Features of any number type are converted to that of the weights. Edge features ``[E, edge_feats]`` pass through one
    nonlinear layer, whose ``edge_hidden`` outputs the other layers read. If that is 0, they are checked and ignored.
    """

    def __init__(
        self, in_feats: int, hidden: int, out_feats: int, readout: str | None, edge_feats: int = 0, edge_hidden: int = 0
    ) -> None:
        super().__init__()
        check_counts(in_feats=in_feats, hidden=hidden, out_feats=out_feats)
        check_counts(least=1 if edge_hidden else 0, edge_feats=edge_feats)
        self.in_feats, self.hidden, self.out_feats = in_feats, hidden, out_feats
        self.edge_feats, self.edge_hidden = edge_feats, edge_hidden
        self.edge_encoder = nn.Sequential(Linear(edge_feats, edge_hidden), nn.SiLU()) if edge_hidden else None
        self.readout = None if readout is None else Readout(readout)
        self.head: nn.Module = Linear(hidden, out_feats)
        if readout is not None:
            self.head = nn.Sequential(Linear(hidden, hidden), nn.ReLU(), self.head)

    @property
    def whole_width(self) -> int:
        """The floats a node that a run in blocks must keep for all nodes at once."""
        return self._node_width + (self.edge_width + 2 * self.edge_hidden)  # tables have rows for self pairs too

    @property
    def resident_width(self) -> int:
        """Those of them that cannot spill to a file."""
        return self.whole_width

    @property
    def _node_width(self) -> int:
        return self.hidden

    @property
    def edge_width(self) -> int:
        """The floats a stored edge that come on top: its encoding, a copy, and two pairs' rows of a table."""
        return 2 * (self.edge_hidden + max(getattr(module, "table_width", 0) for module in self.modules()))

    def stem(self, structure: Structure, x: Tensor, edges: Edges | None) -> Tensor:
        """The steps that read the features."""
        return x

    def body(self, structure: Structure, h: Tensor, edges: Edges | None) -> Tensor:
        """The nodes' embeddings ``[N, hidden]``, from what ``stem`` gave."""
        raise NotImplementedError

    def embed(self, graph: Graph, x: Given, edge_features: Given | None = None) -> Tensor:
        """What the head reads: ``hidden`` numbers a node, or a graph.

        Features that come from a function are freed once they have been read.
        """
        structure = structure_of(graph, None if callable(x) else x)
        edges = self._encoded(structure, edge_features() if callable(edge_features) else edge_features)
        # Nested, so that no variable keeps a stage's input alive through the next stage.
        h = self.body(
            structure, self.stem(structure, self._checked(structure, x() if callable(x) else x), edges), edges
        )
        return h if self.readout is None else self.readout(graph_for(self.readout, structure), h)

    def forward(self, graph: Graph, x: Tensor, edge_features: Tensor | None = None) -> Tensor:
        return self.head(self.embed(graph, x) if edge_features is None else self.embed(graph, x, edge_features))

    def _encoded(self, structure: Structure, rows: Tensor | None) -> Edges | None:
        if rows is not None or self.edge_feats:
            check_edges(structure, rows, self.edge_feats)
        if rows is None or self.edge_encoder is None:
            return None
        like = next(self.parameters())
        return edges_of(structure, self.edge_encoder(rows.to(like)), self.edge_hidden, like)

    def _checked(self, structure: Structure, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"features must be a tensor, got {type(x).__name__}. Convert them with torch.as_tensor.")
        if x.shape != (len(structure.keys), self.in_feats):
            expected = [structure.num_nodes, self.in_feats]
            raise ValueError(f"features must be {expected}: a row a node, in_feats wide. Got {list(x.shape)}.")
        return x.to(next(self.parameters()).dtype)


class FilterNetwork(Network):
    """A stack of graph filters."""

    def __init__(
        self, in_feats: int, out_feats: int, stack: FilterStack, readout: str | None = None, edge_feats: int = 0
    ) -> None:
        super().__init__(in_feats, stack.width, out_feats, readout, edge_feats, edge_feats_of(stack))
        self.stack = stack

    @property
    def _node_width(self) -> int:
        return getattr(self.stack, "whole_width", self.hidden)

    def body(self, structure: Structure, h: Tensor, edges: Edges | None) -> Tensor:
        return call_part(self.stack, structure, h, edges)


class TransformerBlock(Layer):
    """Attention and a feed-forward network, each with a residual, and a LayerNorm before it or after it.

    ``attention`` is any module ``(graph, [N, hidden]) -> [N, hidden]``. Give ``hidden`` if it has no such attribute.
    """

    def __init__(
        self,
        attention: nn.Module,
        ffn_hidden: int | None = None,
        dropout: float = 0.0,
        pre_norm: bool = True,
        hidden: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(width := hidden or getattr(attention, "hidden", None), int):
            raise ValueError(f"{type(attention).__name__} does not state its width. Pass hidden to TransformerBlock.")
        self.attention, self.pre_norm, self.hidden = attention, pre_norm, width
        self.merge = Rowwise(dropout=dropout)
        self.ffn = FeedForward(width, 2 * width if ffn_hidden is None else ffn_hidden, dropout)
        self.norm1, self.norm2 = Rowwise(width), Rowwise(width)

    @property
    def edge_feats(self) -> int:
        return edge_feats_of(self.attention)

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        structure = structure_of(graph, x)
        if self.pre_norm:
            y = self.merge(call_part(self.attention, structure, self.norm1(x), edge_features), x)
            return by_rows(self.ffn, self.norm2(y), y)
        y = self.norm1(self.merge(call_part(self.attention, structure, x, edge_features), x))
        return self.norm2(by_rows(self.ffn, y, y))


class GraphTransformer(Network):
    """Pre-norm transformer blocks on ``Linear(x) + encoding(graph, x)``. The encoding may be any module.

    ``edge_sum`` adds each node's edges to that input, which is how dense attention sees them.
    With ``encoding_only`` there is no ``Linear(x)``, as in the paper's equation 8.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        blocks: Sequence[TransformerBlock],
        encoding: nn.Module | None = None,
        readout: str | None = None,
        edge_feats: int = 0,
        edge_sum: EdgeSum | None = None,
        encoding_only: bool = False,
        repeats: int = 1,
    ) -> None:
        if encoding_only and encoding is None:
            raise ValueError("encoding_only needs an encoding, or the transformer would have no input.")
        edge_hidden = edge_feats_of(*blocks, encoding, edge_sum)
        super().__init__(in_feats, blocks[0].hidden, out_feats, readout, edge_feats, edge_hidden)
        self.input = None if encoding_only else Linear(in_feats, self.hidden)
        self.encoding, self.edge_sum = encoding, edge_sum
        self.blocks, self.norm = Stack(blocks, repeats), Rowwise(self.hidden)

    @property
    def _node_width(self) -> int:
        return max(5 * self.hidden, getattr(self.encoding, "whole_width", 0))  # input, its norm, keys, values, output

    def stem(self, structure: Structure, x: Tensor, edges: Edges | None) -> Tensor:
        encoded = None if self.encoding is None else call_part(self.encoding, structure, x, edges).to(x.dtype)
        h: Any = encoded if self.input is None else self.input(x, encoded)
        h = h if self.edge_sum is None else call_part(self.edge_sum, structure, h, edges)
        return h.to(x.dtype)  # under autocast too, residuals add up in the weights' type

    def body(self, structure: Structure, h: Tensor, edges: Edges | None) -> Tensor:
        for block in self.blocks.in_turn():
            h = call_part(block, structure, h, edges)
        return self.norm(h)


class Exphormer(Network):
    """Post-norm blocks of ``ExphormerAttention`` on ``Linear(x)`` and a learned virtual node a graph. No encoding."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        attention: Sequence[ExphormerAttention],
        ffn_hidden: int | None = None,
        dropout: float = 0.0,
        readout: str | None = None,
        edge_feats: int = 0,
        edge_sum: EdgeSum | None = None,
        repeats: int = 1,
    ) -> None:
        edge_hidden = edge_feats_of(*attention, edge_sum)
        super().__init__(in_feats, attention[0].hidden, out_feats, readout, edge_feats, edge_hidden)
        self.edge_sum = edge_sum
        self.input, self.virtual = Linear(in_feats, self.hidden), nn.Parameter(torch.empty(1, self.hidden))
        self._initialize()
        self.blocks = Stack(
            (TransformerBlock(each, ffn_hidden, dropout, pre_norm=False) for each in attention), repeats
        )

    def _initialize(self) -> None:
        nn.init.normal_(self.virtual)

    @property
    def _node_width(self) -> int:
        return 4 * self.hidden  # input, keys, values, output

    def stem(self, structure: Structure, x: Tensor, edges: Edges | None) -> Tensor:
        h = self.input(x) if self.edge_sum is None else call_part(self.edge_sum, structure, self.input(x), edges)
        return torch.cat([h.to(x.dtype), self.virtual.expand(len(structure.sizes), -1)])

    def body(self, structure: Structure, h: Tensor, edges: Edges | None) -> Tensor:
        for block in self.blocks.in_turn():
            h = call_part(block, structure, h, edges)
        return h[: len(structure.keys)]
