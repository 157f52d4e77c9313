"""Convolutional positional encodings: a filter network on the features, or on random signals."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.hashing import keyed_normal
from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.nn.edges import EdgeInput, call_part, edge_feats_of
from dgl_gt.nn.executor import current_blocks, graph_for
from dgl_gt.nn.filters import FilterStack, GraphFilter, layer_widths
from dgl_gt.nn.layers import Layer, Linear, Rowwise

_GROUP_FLOATS = 2**25  # the size of one activation of a group of probes


class GNNEncoding(Layer):
    """A filter network with skip connections on the node features, then a linear map (the paper's equation 7)."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        hidden: int = 64,
        num_layers: int = 2,
        order: int = 3,
        aggregation: str = "symmetric",
        dropout: float = 0.0,
        direction: str = "undirected",
        edge_feats: int = 0,
    ) -> None:
        super().__init__()
        widths = layer_widths(in_feats, hidden, num_layers)
        filters = [GraphFilter(*each, order, aggregation, direction, edge_feats) for each in widths]
        self.gnn, self.edge_feats = FilterStack(filters, dropout, residual=True), edge_feats_of(*filters)
        self.project = Linear(hidden, out_feats)
        self.whole_width = max(self.gnn.whole_width, hidden + out_feats)

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        """Map features ``[N, in_feats]`` to encodings ``[N, out_feats]``."""
        return self.project(call_part(self.gnn, structure_of(graph, x), x, edge_features))


class RPEARL(GNNEncoding):
    """The mean of one filter network over random signals, mapped and normalised (Kanatsoulis et al., 2025).

    Training draws ``probes`` fresh signals from ``N(probe_mean, 1)``. In ``eval()`` the ``eval_probes`` signals are a
    function of ``seed`` and each node's key. Probes run in groups that share each sparse product. Where one group
    cannot hold them all, the backward pass recomputes each group, so memory does not grow with their number.

    The final norm's weights start at ``gain``. At 1, the probes' noise drowns the features that it is added to.
    """

    def __init__(
        self,
        out_feats: int,
        hidden: int = 16,
        num_layers: int = 3,
        order: int = 1,
        aggregation: str = "symmetric",
        dropout: float = 0.0,
        direction: str = "undirected",
        probes: int = 4,
        eval_probes: int | None = None,
        probe_mean: float = 1.0,
        seed: int = 0,
        gain: float = 0.1,
    ) -> None:
        super().__init__(1, out_feats, hidden, num_layers, order, aggregation, dropout, direction)
        self.probes, self.eval_probes = probes, probes if eval_probes is None else eval_probes
        check_counts(probes=self.probes, eval_probes=self.eval_probes)
        self.probe_mean, self.seed = probe_mean, seed
        self.normalize = Rowwise(out_feats, gain=gain)
        self.whole_width = max(self.gnn.whole_width + hidden, hidden + 2 * out_feats) + 8  # 8: while hashing the keys

    @untraced
    def signals(self, structure: Structure, draws: range) -> Tensor:
        """Some of the probes, ``[N, len(draws), 1]``."""
        like = self.project.weight
        if self.training:
            noise = torch.randn(structure.num_nodes, len(draws), device=like.device, dtype=like.dtype)
        else:
            noise = keyed_normal(structure.keys, self.seed, draws).to(like)
        return noise.add_(self.probe_mean)[..., None]

    def forward(self, graph: Graph, x: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """The encodings ``[N, out_feats]``. Features are not read."""
        structure = structure_of(graph, x)
        count = self.probes if self.training else self.eval_probes
        groups, total = self._groups(structure, count), None

        def group_sum(signals: Tensor) -> Tensor:
            return self.gnn(graph_for(self.gnn, structure), signals).sum(1)

        for draws in groups:
            signals, recompute = self.signals(structure, draws), len(groups) > 1 and torch.is_grad_enabled()
            part = checkpoint(group_sum, signals, use_reentrant=False) if recompute else group_sum(signals)
            total = part if total is None else total.add_(part)
        assert total is not None
        return self.normalize(self.project(total.div_(count)))  # the linear map commutes with the mean, so it runs once

    @untraced
    def _groups(self, structure: Structure, count: int) -> list[range]:
        """``whole_width`` counts one probe, so in blocks a larger group must fit in a block."""
        rows = _GROUP_FLOATS // self.gnn.width
        rows = rows if (blocks := current_blocks()) is None else min(rows, blocks.rows)
        size = rows // max(1, structure.num_nodes)
        size = size if size >= count else max(1, size // 2)  # where they are recomputed anyway, smaller ones are faster
        return [range(start, min(start + size, count)) for start in range(0, count, size)]
