"""Edge features as a network reads them, and each node's summary of its edges."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.blocks import RowBlocks
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.scaling import Scaler

_FIT_ROWS, _LIMIT = 2**16, 10.0
_MOST_SUMMED, _MOST_NUMBERS = 32, 16  # columns that get more than a mean, and those that get extremes too
_AGES, _RECENT = 100, 0.1  # steps in the training edges' span of time; the share of it in which a weight decays


class EdgeColumns(nn.Module):
    """Standardises edge features, and appends the ranks of heavy-tailed ones and, if ``dated``, the edge's log age.

    For each of the ``sides``, a node's in-edges and then its out-edges, the summary holds their count and each column's
    mean and sum; the extremes and the spread of the ``numbers``; and if dated a count and means of the recent ones.
    Repeated edges count. Ages run from the graph's latest edge, and stop at the span of time that training saw.
    """

    numbers: Tensor
    least: Tensor
    span: Tensor

    def __init__(self, in_feats: int, ranks: int, dated: bool, numbers: int, sides: int) -> None:
        super().__init__()
        self.options = {"in_feats": in_feats, "ranks": ranks, "dated": dated, "numbers": numbers, "sides": sides}
        self.in_feats, self.dated, self.sides, self.edge_width = in_feats, dated, sides, in_feats + ranks + dated
        self.summed = min(self.edge_width, _MOST_SUMMED)
        self.width = sides * (1 + self.edge_width + self.summed + 3 * numbers + dated * (1 + self.summed))
        self.ranks = Ranks(ranks) if ranks else None
        self.scaler, self.summary_scaler = Scaler(self.edge_width), Scaler(self.width)
        self.register_buffer("numbers", torch.zeros(numbers, dtype=torch.int64))
        self.register_buffer("least", torch.zeros(self.summed))
        self.register_buffer("span", torch.ones(()))

    @classmethod
    def fitted(cls, features: Tensor | None, times: Tensor | None, edges: Tensor, sides: int) -> "EdgeColumns":
        """Fit on these stored edges. ``summary_scaler`` is left to the caller, who knows the nodes to fit it on."""
        edges = edges[:: 1 + len(edges) // _FIT_ROWS]
        x = torch.zeros(len(edges), 0) if features is None else features[edges]
        ranks, dated = Ranks.fitted(x) if x.numel() else None, times is not None
        added = dated + (0 if ranks is None else len(ranks.columns))
        is_number = torch.cat([torch.ones(added, dtype=torch.bool), ((x != 0) & (x != 1)).any(0)])
        numbers = is_number.nonzero()[:_MOST_NUMBERS, 0]
        self = cls(x.shape[1], added - dated, dated, len(numbers), sides)
        self.ranks = ranks
        self.numbers.copy_(numbers)
        if times is not None and len(known := times[~times.isnan()]) and known.max() > known.min():
            self.span.fill_(known.max() - known.min())
        if len(edges):
            self.scaler.fit(columns := self._unscaled(x, None if times is None else self._ages(times)[edges]))
            self.least.copy_(self.scaler(columns)[:, : self.summed].amin(0))
        return self

    def forward(self, graph: DGLGraph, features: Tensor | None, times: Tensor | None) -> tuple[Tensor, Tensor]:
        """The edges' columns ``[E, edge_width]`` and the nodes' summaries ``[N, width]``."""
        count = graph.num_edges()
        x = features if self.in_feats else torch.zeros(count, 0)
        if x is None or x.shape != (count, self.in_feats) or not x.isfinite().all():
            got = "none" if x is None else list(x.shape) if x.isfinite().all() else "NaN or infinity"
            raise ValueError(f"the model needs edge features [{count}, {self.in_feats}], a row an edge. Got {got}.")
        if self.dated and (times is None or times.shape != (count,)):
            raise ValueError(f"the model was trained on dated edges, so it needs edge_times [{count}].")
        ages = self._ages(times) if self.dated and times is not None else None
        columns = self.scaler(self._unscaled(x.to(self.least), ages))
        parts = [columns.new_zeros(graph.num_nodes(), 0)]
        for ends in graph.edges()[::-1][: self.sides]:
            parts += self._summary(ends.long().to(columns.device), graph.num_nodes(), columns, ages)
        return columns.clamp(-_LIMIT, _LIMIT), self.summary_scaler(torch.cat(parts, 1))

    def _ages(self, times: Tensor) -> Tensor:
        """As shares of the span. An edge without a time is old."""
        times = times.double().nan_to_num(-torch.inf, neginf=-torch.inf)
        ages = (times.max() if len(times) else 0) - times
        return (ages / float(self.span)).nan_to_num(1).clamp(max=1).to(self.least)

    def _unscaled(self, x: Tensor, ages: Tensor | None) -> Tensor:
        added = [] if ages is None else [(_AGES * ages).log1p()[:, None]]
        return torch.cat([*added, *([] if self.ranks is None else [self.ranks(x).to(x)]), x], 1)

    def _summary(self, ends: Tensor, nodes: int, columns: Tensor, ages: Tensor | None) -> Iterator[Tensor]:
        def total(x: Tensor) -> Tensor:
            return x.new_zeros(nodes, x.shape[1]).index_add_(0, ends, x)

        counts, sums, numbers = total(columns.new_ones(len(ends), 1)), total(columns), columns[:, self.numbers]
        yield counts.log1p()
        yield (means := sums / counts.clamp(min=1))
        yield (sums[:, : self.summed] - counts * self.least).asinh()
        index, zeros = ends[:, None].expand_as(numbers), numbers.new_zeros(nodes, numbers.shape[1])
        for extreme in ("amax", "amin"):
            yield zeros.scatter_reduce(0, index, numbers, extreme, include_self=False)
        yield (total((numbers - means[:, self.numbers][ends]).square()) / counts.clamp(min=1)).sqrt()
        if ages is not None:
            mass = total(weights := (-ages / _RECENT).exp()[:, None])
            yield (mass + 0.01).log()
            yield total(weights * columns[:, : self.summed]) / (mass + 0.01)


def beside(x: Any, summaries: Tensor) -> Any:
    """The features, a tensor or ``RowBlocks``, followed by the summaries if there are any."""
    if len(x) != len(summaries):
        raise ValueError(f"the graph has {len(summaries):,} nodes, but the features have {len(x):,} rows.")
    if not summaries.shape[1]:
        return x
    return x.beside(summaries) if isinstance(x, RowBlocks) else torch.cat([x.to_dense().to(summaries), summaries], 1)
