"""Graph convolutional filters, and stacks of them: the paper's equation 2."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.blocks import RowSource, rows_of
from dgl_gt.graph.structure import Structure, flows_of, structure_of
from dgl_gt.nn.layers import Rowwise
from dgl_gt.ops import linear
from dgl_gt.ops.shift import Shift, check_aggregation, shift_of


class GraphFilter(nn.Module):
    """``y = b + sum_k S^k x W_k`` for ``k = 0..order`` (TAGCN: Du et al., 2017), by DGL message passing.

    ``S`` is ``D_in^-1/2 A D_out^-1/2``, or with ``aggregation`` ``"mean"`` or ``"sum"`` ``D_in^-1 A`` or ``A``.
    With ``direction="both"`` the same sum over the transpose is added, with weights of its own.
    ``x`` is ``[N, F]``, or ``[N, M, F]`` for M signals that share one sparse product.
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
    ) -> None:
        super().__init__()
        check_counts(in_feats=in_feats, out_feats=out_feats)
        check_counts(least=0, order=order)
        check_aggregation(aggregation)
        self.in_feats, self.out_feats, self.order, self.aggregation = in_feats, out_feats, order, aggregation
        self.flows = flows_of(direction)[: 2 if order else 0]
        bound = in_feats**-0.5
        # W_0 (unless there are loops), then W_1..W_order of each flow.
        taps = (not self.loops) + order * len(self.flows)
        self.weight = nn.Parameter(torch.empty(taps, out_feats, in_feats).uniform_(-bound, bound))
        # Not zero: a LayerNorm that follows would otherwise erase the degree, all that constant features show.
        self.bias = nn.Parameter(torch.empty(out_feats).uniform_(-bound, bound))

    @property
    def whole_width(self) -> int:
        """The floats a node that ``over`` keeps whole."""
        if self.in_feats < self.out_feats:
            return self.in_feats * (self.order * len(self.flows) + 1)
        return self.out_feats * (len(self.flows) + (self.order > 1))

    def forward(self, graph: DGLGraph | Structure, x: Tensor) -> Tensor:
        structure = structure_of(graph)
        return structure.map_rows(self.over(structure, x))

    def over(self, structure: Structure, x: Tensor) -> RowSource:
        """Do the work that needs all of ``x``, and return what gives the output's rows."""
        shifts = [shift_of(structure, flow, self.aggregation, x.device, self.loops) for flow in self.flows]
        if self.in_feats < self.out_feats:  # propagate at whichever width is smaller
            return self._shift_first(structure, shifts, x)
        return self._weigh_first(structure, shifts, x)

    def _shift_first(self, structure: Structure, shifts: Sequence[Shift], x: Tensor) -> RowSource:
        powers = [] if self.loops else [x]
        for shift in shifts:
            for k in range(self.order):
                powers.append(structure.map_rows(functools.partial(shift.receive, shift.send(powers[-1] if k else x))))
        weight = self.weight.transpose(0, 1).flatten(1)
        return lambda rows: linear(torch.cat([rows_of(power, rows) for power in powers], -1), weight, self.bias)

    def _weigh_first(self, structure: Structure, shifts: Sequence[Shift], x: Tensor) -> RowSource:
        """Horner's rule: ``S (x W_1 + S (x W_2 + ...))``. It keeps nothing but ``x`` for the backward pass."""
        weights = self.weight.unbind()

        def step(shift: Shift, weight: Tensor, inner: Tensor | None, rows: slice) -> Tensor:
            received = None if inner is None else shift.receive(inner, rows)
            return shift.send(linear(rows_of(x, rows), weight, add=received), rows, in_place=True)

        sent = []
        for index, shift in enumerate(shifts):
            messages, first = None, (not self.loops) + index * self.order
            for weight in reversed(weights[first : first + self.order]):
                messages = structure.map_rows(functools.partial(step, shift, weight, messages))
            sent.append(messages)

        def output(rows: slice) -> Tensor:
            received = [shift.receive(messages, rows) for shift, messages in zip(shifts, sent, strict=True)]  # type: ignore[arg-type]
            if self.loops:
                return functools.reduce(torch.add, received) + self.bias
            return linear(
                rows_of(x, rows), weights[0], self.bias, functools.reduce(torch.add, received) if sent else None
            )

        return output


class GraphConv(GraphFilter):
    """``y = b + D^-1/2 (A + I) D^-1/2 x W``: the GCN layer of Kipf and Welling (2017)."""

    loops = True

    def __init__(self, in_feats: int, out_feats: int, direction: str = "undirected") -> None:
        super().__init__(in_feats, out_feats, 1, "symmetric", direction)


class FilterStack(nn.Module):
    """Filters, each followed by LayerNorm, ReLU and dropout. ``residual`` adds skip connections from the second on."""

    def __init__(self, filters: Sequence[GraphFilter], dropout: float = 0.0, residual: bool = False) -> None:
        super().__init__()
        self.filters = nn.ModuleList(filters)
        self.activations = nn.ModuleList(Rowwise(each.out_feats, relu=True, dropout=dropout) for each in filters)
        self.residual = residual
        self.width = filters[-1].out_feats
        self.whole_width = 2 * self.width + max(each.whole_width for each in filters)

    def forward(self, graph: DGLGraph | Structure, x: Tensor) -> Tensor:
        structure = structure_of(graph)
        for depth in range(len(self.filters)):
            x = self._layer(structure, x, depth)
        return x

    def _layer(self, structure: Structure, x: Tensor, depth: int) -> Tensor:
        filtered, activate = self.filters[depth].over(structure, x), self.activations[depth]  # type: ignore[operator]
        skip = self.residual and depth > 0
        return structure.map_rows(lambda rows: activate(filtered(rows), rows_of(x, rows) if skip else None))


def layer_widths(in_feats: int, hidden: int, num_layers: int) -> list[tuple[int, int]]:
    """The input and output width of each layer of a stack."""
    check_counts(in_feats=in_feats, hidden=hidden, num_layers=num_layers)
    return [(hidden if depth else in_feats, hidden) for depth in range(num_layers)]
