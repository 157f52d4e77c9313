"""From raw features to a model's input."""

from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.features.context import Context
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.scaling import Scaler
from dgl_gt.memory import available_bytes, format_bytes

_LIMIT = 10.0  # context features are cut off at this many standard deviations
_ROWS = 2**14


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

    def fit(self, graph: DGLGraph, x: Tensor, nodes: Tensor, sample: Tensor, scale: bool = True) -> Tensor:
        """Fit the features' statistics on ``nodes`` and the context's on ``sample``. Returns ``self(graph, x)``."""
        if scale:
            self.scaler.fit(x.index_select(0, nodes).to_dense())
        out = self.widen(x)
        if self.context is not None:
            self.context.fit(out[nodes, : self.own_width])
        self.context_scaler.fit(self._with_context(graph, out)[sample, self.own_width :])
        return self._scale_context(out)

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return self.complete(graph, self.widen(x))

    def widen(self, x: Tensor) -> Tensor:
        """The first half of ``forward``: the standardised features, with room for the context beside them."""
        like = self.scaler.mean
        if (needed := like.element_size() * len(x) * self.width) > (free := available_bytes(like.device)):
            raise MemoryError(
                f"{self.width} feature and context columns for {len(x):,} nodes need {format_bytes(needed)}, but "
                f"{format_bytes(free)} is free. Train with fewer columns, or lower context_feature_hops."
            )
        out = like.new_empty(len(x), self.width)  # filled piece by piece: it may take gigabytes
        for start in range(0, len(x), _ROWS):
            rows = x.narrow_copy(0, start, min(_ROWS, len(x) - start)).to_dense().to(out.device)
            if not rows.isfinite().all():
                node = start + int((~rows.isfinite()).nonzero()[0, 0])
                raise ValueError(f"features must be finite, but those of node {node} hold NaN or infinity.")
            out[start : start + _ROWS, : self.in_feats] = self.scaler(rows)
            if self.ranks is not None:
                out[start : start + _ROWS, self.in_feats : self.own_width] = self.ranks(rows)
        return out

    def complete(self, graph: DGLGraph, out: Tensor) -> Tensor:
        """The second half: fill in the context."""
        return self._scale_context(self._with_context(graph, out))

    def _with_context(self, graph: DGLGraph, out: Tensor) -> Tensor:
        if len(out) != graph.num_nodes():
            raise ValueError(f"the graph has {graph.num_nodes():,} nodes, but the features have {len(out):,} rows.")
        if self.context is not None:
            column = self.own_width
            own = out[:, :column].clone() if out.requires_grad else out[:, :column]
            for group in self.context(graph, own):
                out[:, column : column + group.shape[1]] = group
                column += group.shape[1]
        return out

    def _scale_context(self, out: Tensor) -> Tensor:
        scaler = self.context_scaler
        out[:, self.own_width :].sub_(scaler.mean).div_(scaler.std).clamp_(-_LIMIT, _LIMIT).mul_(self.context_gain)
        return out
