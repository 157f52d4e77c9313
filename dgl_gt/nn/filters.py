"""Graph convolutional filters, and stacks of them: the paper's equation 2."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt.graph.edges import flows_of
from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.nn.edges import EdgeInput, EdgeSum, call_part, edge_feats_of, edges_of
from dgl_gt.nn.executor import by_rows
from dgl_gt.nn.layers import Layer, Rowwise
from dgl_gt.nn.stack import Stack
from dgl_gt.ops import linear
from dgl_gt.ops.shift import Compact, Shift, check_aggregation, compact_shift_of, shift_of

_WORTH_CUTTING = 2**19  # numbers in a layer's input


class GraphFilter(Layer):
    """``y = b + sum_k S^k x W_k`` for ``k = 0..order`` (TAGCN: Du et al., 2017).

    ``S`` is ``D_in^-1/2 A D_out^-1/2``, or another ``aggregation`` of ``ops.shift.check_aggregation``.
    With ``direction="both"`` the same sum over the transpose is added, with weights of its own.
    ``x`` is ``[N, F]``, or ``[N, M, F]`` for M signals that share one sparse product.
    With ``edge_feats``, from order 1, an ``EdgeSum`` on the same ``S`` is added.
    Without ``self_path`` the sum starts at ``k = 1``.
    """

    loops = False
    """Whether ``S`` is made from ``A + I``, in place of the term ``k = 0``."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        order: int = 3,
        aggregation: str = "symmetric",
        direction: str = "undirected",
        edge_feats: int = 0,
        self_path: bool = True,
    ) -> None:
        super().__init__()
        check_counts(in_feats=in_feats, out_feats=out_feats)
        if not (self_path or order):
            raise ValueError("a filter of order 0 has only its self path. Raise order, or keep self_path.")
        check_counts(least=0, order=order, edge_feats=edge_feats)
        check_aggregation(aggregation)
        self.in_feats, self.out_feats, self.order, self.aggregation = in_feats, out_feats, order, aggregation
        self.flows = flows_of(direction)[: 2 if order else 0]
        self.self_path = self_path and not self.loops
        # W_0 if there is a self path, then W_1..W_order of each flow.
        self.weight = nn.Parameter(torch.empty(self.self_path + order * len(self.flows), out_feats, in_feats))
        self.bias = nn.Parameter(torch.empty(out_feats))
        self._initialize()
        self.edge_feats = edge_feats if order else 0
        self.edge_sum = EdgeSum(edge_feats, out_feats, aggregation, direction, self.loops) if self.edge_feats else None

    def _initialize(self) -> None:
        # The bias is not zero: a LayerNorm that follows would erase the degree, all that constant features show.
        for parameter in (self.weight, self.bias):
            nn.init.uniform_(parameter, -(self.in_feats**-0.5), self.in_feats**-0.5)

    @property
    def whole_width(self) -> int:
        """The floats a node that a forward pass without gradients holds at once, beside its input."""
        if self.in_feats < self.out_feats:
            return self.in_feats * len(self.weight) + self.out_feats
        return self.out_feats * (2 + len(self.flows))

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        structure = structure_of(graph, x)
        edges = edges_of(structure, edge_features, self.edge_feats, self.bias)
        shifts = [shift_of(structure, flow, self.aggregation, x.device, self.loops) for flow in self.flows]
        if compact := self._compact_shifts(structure, x):
            y = self._on_filled_rows(compact, x)
        else:  # propagate at whichever width is smaller
            y = self._shift_first(shifts, x) if self.in_feats < self.out_feats else self._weigh_first(shifts, x)
        return y if self.edge_sum is None else call_part(self.edge_sum, structure, y, edges)

    def _compact_shifts(self, structure: Structure, x: Tensor) -> list[Compact]:
        """Those that spare a training step most of its matrix products, or none."""
        if (
            self.order < 2
            or not self.self_path
            or self.in_feats != self.out_feats
            or not torch.is_grad_enabled()
            or x.numel() < _WORTH_CUTTING
        ):
            return []
        found = [compact_shift_of(structure, flow, self.aggregation, x.device) for flow in self.flows]
        return [] if any(each is None for each in found) else found  # type: ignore[return-value]

    def _on_filled_rows(self, shifts: Sequence[Compact], x: Tensor) -> Tensor:
        own, *weights = self.weight.unbind()
        total = None
        for index, (first, again, spread) in enumerate(shifts):
            power, y = x, None
            for k, weight in enumerate(weights[index * self.order : (index + 1) * self.order]):
                y = linear(power := (again if k else first)(power), weight, add=y)
            total = spread(cast(Tensor, y), total)
        return linear(x, own, self.bias, total)

    def _shift_first(self, shifts: Sequence[Shift], x: Tensor) -> Tensor:
        powers = [x] if self.self_path else []
        for shift in shifts:
            for k in range(self.order):
                powers.append(shift(powers[-1] if k else x))
        weight = self.weight.transpose(0, 1).flatten(1)
        return by_rows(lambda *rows: linear(torch.cat(rows, -1), weight, self.bias), *powers)

    def _weigh_first(self, shifts: Sequence[Shift], x: Tensor) -> Tensor:
        """Horner's rule: ``S (x W_1 + S (x W_2 + ...))``. It keeps nothing but ``x`` for the backward pass."""
        weights = self.weight.unbind()
        total: Any = None if self.self_path else self.bias
        for index, shift in enumerate(shifts):
            y, first = None, self.self_path + index * self.order
            for power in reversed(range(self.order)):
                y = shift(linear(x, weights[first + power], add=y), None if power else total)
            total = y
        return linear(x, weights[0], self.bias, total) if self.self_path else total


class GraphConv(GraphFilter):
    """``y = b + D^-1/2 (A + I) D^-1/2 x W``: the GCN layer of Kipf and Welling (2017)."""

    loops = True

    def __init__(self, in_feats: int, out_feats: int, direction: str = "undirected", edge_feats: int = 0) -> None:
        super().__init__(in_feats, out_feats, 1, "symmetric", direction, edge_feats)


class FilterStack(Layer):
    """Filters, each followed by LayerNorm, ReLU and dropout.

    Those from the second on have skip connections with ``residual``, and run ``repeats`` times over.
    """

    def __init__(
        self, filters: Sequence[GraphFilter], dropout: float = 0.0, residual: bool = False, repeats: int = 1
    ) -> None:
        super().__init__()
        activations = [Rowwise(each.out_feats, relu=True, dropout=dropout) for each in filters]
        self.filters, self.activations = Stack(filters, repeats, once=1), Stack(activations, repeats, once=1)
        self.residual = residual
        self.width = filters[-1].out_feats

    @property
    def whole_width(self) -> int:
        """The floats a node that a forward pass without gradients holds at once, beside its input."""
        return self.width + max(2 * self.width, *(getattr(each, "whole_width", 0) for each in self.filters))

    @property
    def edge_feats(self) -> int:
        return edge_feats_of(*self.filters)

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        structure = structure_of(graph, x)
        for depth, (layer, activate) in enumerate(zip(self.filters.in_turn(), self.activations.in_turn(), strict=True)):
            x = activate(call_part(layer, structure, x, edge_features), x if self.residual and depth else None)
        return x


def layer_widths(in_feats: int, hidden: int, num_layers: int) -> list[tuple[int, int]]:
    """The input and output width of each layer of a stack."""
    check_counts(in_feats=in_feats, hidden=hidden, num_layers=num_layers)
    return [(hidden if depth else in_feats, hidden) for depth in range(num_layers)]
