"""From raw features to a model's input."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.blocks import Filling, RowBlocks, put_rows
from dgl_gt.features.context import Context, Piece
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.scaling import Scaler
from dgl_gt.graph.reach import Reach
from dgl_gt.graph.structure import structure_of
from dgl_gt.memory import available_bytes, format_bytes

_LIMIT = 10.0  # context features are cut off at this many standard deviations


class Preprocessor(nn.Module):
    """Standardises raw features, and appends their ``ranks`` and standardised context features.

    Attributes:
        own_width: the first columns of its ``width``, which come from a node's own features.
    """

    context_gain: Tensor  # a weight for each column, which checkpoints of version 1 have fitted

    def __init__(self, in_feats: int, context: dict[str, Any] | None, ranks: Ranks | None = None) -> None:
        super().__init__()
        self.context_options = context
        self.in_feats, self.scaler, self.ranks = in_feats, Scaler(in_feats), ranks
        self.own_width = in_feats + (0 if ranks is None else len(ranks.columns))
        self.context = None if context is None else Context(self.own_width, **context)
        self.context_scaler = Scaler(0 if self.context is None else self.context.width)
        self.register_buffer("context_gain", torch.ones_like(self.context_scaler.mean))
        self.width = self.own_width + len(self.context_scaler.mean)

    def fit(self, graph: DGLGraph, x: RowBlocks, rows: Tensor, sample: Tensor, kept: Tensor | None = None) -> Tensor:
        """Fit the context's components on these ``rows`` of ``x``, and its statistics on the nodes of ``sample``.

        Returns ``self(graph, x, kept)``. The ascending nodes ``kept`` must include the sample.
        """
        if self.context is not None:
            self.context.fit(self._own(rows).nan_to_num(0, 0, 0))  # the next step names a node that is not finite
        out = self._gathered(graph, x, kept, scaled=False)
        self.context_scaler.fit(out[sample if kept is None else torch.searchsorted(kept, sample), self.own_width :])
        self._scale(out[:, self.own_width :], slice(None))
        return out

    def forward(self, graph: DGLGraph, x: Tensor | RowBlocks, nodes: Tensor | None = None) -> Tensor:
        """``[N, width]``, or the rows of some ascending ``nodes``."""
        return self._gathered(graph, RowBlocks.of(x), nodes, scaled=True)

    def own_columns(self, x: RowBlocks) -> Tensor:
        """The first ``own_width`` columns alone."""
        out = self._empty(len(x), self.own_width)
        for rows, block in x.read(None):
            put_rows(out, rows, self._own(block))
        return out

    def pieces(self, graph: DGLGraph, x: RowBlocks, nodes: Tensor | None, scaled: bool = True) -> Iterator[Piece]:
        """What ``forward`` gives, piece by piece. It reads the features once, and only those that the nodes reach.

        A node's own columns come first, all in one piece, whose ``columns`` is None.
        """
        if len(x) != graph.num_nodes():
            raise ValueError(f"the graph has {graph.num_nodes():,} nodes, but the features have {len(x):,} rows.")
        reach, context = Reach(structure_of(graph), nodes), self.context
        hops = 0 if context is None else context.feature_hops
        carried = Filling(self.scaler.mean, reach.count(hops), 0 if context is None else context.carried_width)
        if (wanted := reach.places(hops)) is not None:
            places = torch.full((reach.count(hops),), -1).index_copy_(0, wanted, torch.arange(len(wanted)))
        for rows, block in x.read(read := reach.within(hops)):
            _check_finite(block, rows, read, len(x))
            own = self._own(block)
            if context is not None:
                carried.put(rows, context.carried(own))
            if wanted is None:
                yield Piece(rows, None, own)
            elif len(kept := (places[rows] >= 0).nonzero()[:, 0]):
                yield Piece(places[rows][kept], None, own[kept])
        if context is None:
            return
        pieces = context(reach, carried.whole())
        del carried
        for rows, columns, values in pieces:
            yield Piece(rows, self.own_width + columns, self._scale(values.clone(), columns) if scaled else values)

    def _own(self, rows: Tensor) -> Tensor:
        """Contiguous, so that each reader need not make it so."""
        rows = rows.to(self.scaler.mean.device)
        own = (rows if self.scaler.is_identity else self.scaler(rows)).to(self.scaler.mean)
        return own.contiguous() if self.ranks is None else torch.cat([own, self.ranks(rows).to(own)], 1)

    def _scale(self, x: Tensor, columns: slice | Tensor) -> Tensor:
        mean, std = self.context_scaler.mean[columns], self.context_scaler.std[columns]
        return x.sub_(mean).div_(std).clamp_(-_LIMIT, _LIMIT).mul_(self.context_gain[columns])

    def _gathered(self, graph: DGLGraph, x: RowBlocks, nodes: Tensor | None, scaled: bool) -> Tensor:
        out = self._empty(len(x if nodes is None else nodes), self.width)
        for rows, columns, values in self.pieces(graph, x, nodes, scaled):
            if columns is None:
                put_rows(out[:, : self.own_width], rows, values)
            else:
                out[rows].index_copy_(1, columns.to(out.device), values)
        return out

    def _empty(self, count: int, width: int) -> Tensor:
        like = self.scaler.mean
        if (needed := like.element_size() * count * width) > (free := available_bytes(like.device)):
            raise MemoryError(
                f"{width} feature and context columns for {count:,} nodes need {format_bytes(needed)}, but "
                f"{format_bytes(free)} is free. Train with fewer columns, or lower context_feature_hops."
            )
        return like.new_empty(count, width)


def _check_finite(block: Tensor, rows: slice | Tensor, nodes: Tensor | None, total: int) -> None:
    if not (block.sum().isfinite() or block.isfinite().all()):
        node = int((torch.arange(total) if nodes is None else nodes)[rows][int((~block.isfinite()).nonzero()[0, 0])])
        raise ValueError(f"features must be finite, but those of node {node} hold NaN or infinity.")
