"""Whole models: a stem and a body that embed the nodes, an optional readout, and a head."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.blocks import rows_of
from dgl_gt.graph.structure import Structure, structure_of
from dgl_gt.nn.attention import Attention, ExphormerAttention
from dgl_gt.nn.encodings import GNNEncoding
from dgl_gt.nn.filters import FilterStack
from dgl_gt.nn.layers import FeedForward, Linear, Rowwise
from dgl_gt.nn.readout import Readout


class Network(nn.Module):
    """Maps a graph and its features ``[N, in_feats]`` to ``[N, out_feats]``, or with a readout to ``[B, out_feats]``.

    Every step works on ranges of rows, so ``dgl_gt.inference`` can run it in blocks.

    Attributes:
        whole_width: the floats a node that a run in blocks must keep for all nodes at once.
    """

    whole_width: int

    def __init__(self, in_feats: int, hidden: int, out_feats: int, readout: str | None) -> None:
        super().__init__()
        check_counts(in_feats=in_feats, hidden=hidden, out_feats=out_feats)
        self.in_feats, self.hidden, self.out_feats = in_feats, hidden, out_feats
        self.readout = None if readout is None else Readout(readout)
        self.head: nn.Module = Linear(hidden, out_feats)
        if readout is not None:
            self.head = nn.Sequential(Linear(hidden, hidden), nn.ReLU(), self.head)

    def runs_in_blocks(self) -> bool:
        """Whether all parts are this package's. Others may not allow for blocks, and so run at once."""
        return all(type(part).__module__.startswith(("dgl_gt.", "torch.")) for part in self.modules())

    def stem(self, structure: Structure, x: Tensor) -> Tensor:
        """The steps that read the features."""
        return x

    def body(self, structure: Structure, h: Tensor) -> Tensor:
        """The nodes' embeddings ``[N, hidden]``, from what ``stem`` gave."""
        raise NotImplementedError

    def embed(self, graph: DGLGraph | Structure, x: Tensor | Callable[[], Tensor]) -> Tensor:
        """What the head reads: ``hidden`` numbers a node, or a graph.

        Features that come from a function are freed once ``stem`` has read them.
        """
        structure = structure_of(graph)
        h = x() if callable(x) else x
        if h.shape != (structure.num_nodes, self.in_feats):
            expected = [structure.num_nodes, self.in_feats]
            raise ValueError(f"features must be {expected}: a row a node, in_feats wide. Got {list(h.shape)}.")
        h = self.stem(structure, h)
        h = self.body(structure, h)
        return h if self.readout is None else self.readout(structure, h)

    def forward(self, graph: DGLGraph | Structure, x: Tensor) -> Tensor:
        return self.head(self.embed(graph, x))


class FilterNetwork(Network):
    """A stack of graph filters."""

    def __init__(self, in_feats: int, out_feats: int, stack: FilterStack, readout: str | None = None) -> None:
        super().__init__(in_feats, stack.width, out_feats, readout)
        self.stack, self.whole_width = stack, stack.whole_width

    def body(self, structure: Structure, h: Tensor) -> Tensor:
        return self.stack(structure, h)


class TransformerBlock(nn.Module):
    """Attention and a feed-forward network, each with a residual, and a LayerNorm before it or after it."""

    def __init__(
        self, attention: Attention, ffn_hidden: int | None = None, dropout: float = 0.0, pre_norm: bool = True
    ) -> None:
        super().__init__()
        width = attention.hidden
        self.attention, self.pre_norm = attention, pre_norm
        self.merge = Rowwise(dropout=dropout)
        self.ffn = FeedForward(width, 2 * width if ffn_hidden is None else ffn_hidden, dropout)
        self.norm1, self.norm2 = Rowwise(width), Rowwise(width)

    def forward(self, graph: DGLGraph | Structure, x: Tensor) -> Tensor:
        """Map ``[N, hidden]`` to ``[N, hidden]``. A run in blocks writes over ``x``."""
        structure = structure_of(graph)
        attended = self.attention.over(structure, structure.blocks.lazy(self.norm1 if self.pre_norm else _same, x))

        def update(rows: slice) -> Tensor:
            y = self.merge(attended(rows), rows_of(x, rows))
            if self.pre_norm:
                return self.ffn(self.norm2(y), y)
            y = self.norm1(y)
            return self.norm2(self.ffn(y, y))

        return structure.blocks.map(update, len(x), overwrite=x)


def _same(x: Tensor) -> Tensor:
    return x


def _residual_stream(x: Tensor) -> Tensor:
    """At least float32, also under autocast."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class GraphTransformer(Network):
    """Pre-norm transformer blocks on ``Linear(x) + encoding(graph, x)``. The encoding may be any module."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        blocks: Sequence[TransformerBlock],
        encoding: nn.Module | None = None,
        readout: str | None = None,
    ) -> None:
        hidden = blocks[0].attention.hidden
        super().__init__(in_feats, hidden, out_feats, readout)
        self.input, self.encoding = Linear(in_feats, hidden), encoding
        self.blocks, self.norm = nn.ModuleList(blocks), Rowwise(hidden)
        attention_width = max(block.attention.whole_width for block in blocks)
        self.whole_width = max(hidden + attention_width, getattr(encoding, "whole_width", 0))

    def body(self, structure: Structure, h: Tensor) -> Tensor:
        for block in self.blocks:
            h = block(structure, h)
        return structure.map_rows(lambda rows: self.norm(rows_of(h, rows)), overwrite=h)

    def stem(self, structure: Structure, x: Tensor) -> Tensor:
        graph = structure if isinstance(self.encoding, GNNEncoding) or self.encoding is None else structure.graph
        encoded = None if self.encoding is None else _residual_stream(self.encoding(graph, x))

        def embed(rows: slice) -> Tensor:
            return _residual_stream(self.input(rows_of(x, rows), None if encoded is None else rows_of(encoded, rows)))

        return structure.map_rows(embed, overwrite=encoded)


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
    ) -> None:
        hidden = attention[0].hidden
        super().__init__(in_feats, hidden, out_feats, readout)
        self.input, self.virtual = Linear(in_feats, hidden), nn.Parameter(torch.randn(1, hidden))
        self.blocks = nn.ModuleList(TransformerBlock(each, ffn_hidden, dropout, pre_norm=False) for each in attention)
        self.whole_width = hidden + attention[0].whole_width

    def stem(self, structure: Structure, x: Tensor) -> Tensor:
        virtual = self.virtual.expand(len(structure.sizes), -1)
        return torch.cat([structure.map_rows(lambda rows: _residual_stream(self.input(rows_of(x, rows)))), virtual])

    def body(self, structure: Structure, h: Tensor) -> Tensor:
        for block in self.blocks:
            h = block(structure, h)
        return h[: structure.num_nodes]
