"""Edge features on their way through a network. ``graph/slots.py`` says how repeated edges merge."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.edges import Flow, flows_of
from dgl_gt.graph.slots import Reading, is_loop, readings
from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.nn.executor import graph_for
from dgl_gt.nn.layers import Layer, Linear
from dgl_gt.ops.shift import check_aggregation, shift_of


class Edges:
    """The stored edges' ``rows`` during one forward pass. What a layer derives from them serves the later layers."""

    def __init__(self, structure: Structure, rows: Tensor) -> None:
        self.structure, self.rows = structure, rows
        self._derived: dict[Hashable, Tensor] = {}

    @untraced
    def table(self, flows: tuple[Flow, ...], kinds: int) -> Tensor:
        """What slots point to, ``kinds + F`` wide for one flow: first the kinds one-hot, then each flow's columns."""

        def build() -> Tensor:
            carriers = [self.structure.adjacency(flow, loops=True) for flow in flows]
            table, first = self._zeros(kinds + sum(each.num_pairs for each in carriers), kinds, flows), kinds
            table[:kinds, :kinds].fill_diagonal_(1)
            if kinds:  # a node and itself are of kind 0, and may have stored loops too
                table[kinds:, 0] = self._once((flows, "loops"), lambda: torch.cat([*map(is_loop, carriers)]).to(table))
            for index, (flow, carrier) in enumerate(zip(flows, carriers, strict=True)):
                self._add(table[first:], kinds + index * self.rows.shape[1], self._readings(flow))
                first += carrier.num_pairs
            return table

        return self._kept((flows, kinds), build)

    @untraced
    def sums(self, flows: tuple[Flow, ...], aggregation: str, loops: bool) -> Tensor:
        """``m_ii + sum_j S_ij m_ij`` for the merged rows ``m`` and a shift ``S``: F columns for each flow."""

        def build() -> Tensor:
            sums = self._zeros(self.structure.num_nodes, 0, flows)
            for index, flow in enumerate(flows):
                self._add(sums, index * self.rows.shape[1], self._by_node(flow, aggregation, loops))
            return sums

        return self._kept((flows, aggregation, loops), build)

    def _kept(self, key: Hashable, build: Callable[[], Tensor]) -> Tensor:
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def _once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """What depends on the graph alone outlives this pass."""
        return self.structure.derived(("edges", key, self.rows.device), build)

    def _zeros(self, count: int, kinds: int, flows: Sequence[Flow]) -> Tensor:
        exact = torch.promote_types(self.rows.dtype, torch.float32)
        return self.rows.new_zeros(count, kinds + len(flows) * self.rows.shape[1], dtype=exact)

    def _add(self, out: Tensor, column: int, ways: Sequence[Reading]) -> None:
        for places, factors in ways:
            out[:, column : column + self.rows.shape[1]].index_add_(0, places, self.rows * factors)

    def _readings(self, flow: Flow) -> list[Reading]:
        def build() -> list[Reading]:
            ways = readings(self.structure.adjacency(flow, loops=True), self.structure.stored_edges(flow))
            return [Reading(*(x.to(self.rows.device) for x in way)) for way in ways]

        return self._once(flow, build)

    def _by_node(self, flow: Flow, aggregation: str, loops: bool) -> list[Reading]:
        def build() -> list[Reading]:
            carrier = self.structure.adjacency(flow, loops=True).to(self.rows.device)
            shift, (columns, rows) = (
                shift_of(self.structure, flow, aggregation, self.rows.device, loops),
                carrier.edges(),
            )
            entries = torch.ones(len(rows), device=rows.device) if carrier.weights is None else carrier.weights
            for factors, end in ((shift.left, rows), (shift.right, columns)):
                entries = entries if factors is None else entries * factors[end]
            entries = entries.masked_fill(rows == columns, 1)
            return [Reading(rows[at], factors * entries[at, None]) for at, factors in self._readings(flow)]

        return self._once((flow, aggregation, loops), build)


EdgeInput = Tensor | Edges | None
"""What layers take: a row a stored edge."""


def edge_feats_of(*parts: object) -> int:
    """The width of the edge features that these parts read, which each states as ``edge_feats``. 0 if none does."""
    return max([getattr(part, "edge_feats", 0) for part in parts])


@untraced
def check_edges(structure: Structure, rows: object, edge_feats: int) -> None:
    """Refuse edge features that are missing, unexpected, or not a row a stored edge."""
    expected = [structure.num_edges, edge_feats]
    if rows is None:
        raise ValueError(
            f"edge features are missing, but edge_feats is {edge_feats}. Pass {expected}, a row a stored edge, as the "
            "third argument: Dataset.edge_features, or PyG's edge_attr."
        )
    if not isinstance(rows, Tensor):
        raise TypeError(
            f"edge features must be a tensor, got {type(rows).__name__}. Convert them with torch.as_tensor."
        )
    if not edge_feats:
        raise ValueError(
            f"got edge features {list(rows.shape)}, but edge_feats is 0. "
            f"Build with edge_feats={rows.shape[1:].numel()}, or leave them out."
        )
    if list(rows.shape) != expected:
        raise ValueError(
            f"edge features must be {expected}: a row a stored edge, edge_feats wide. Got {list(rows.shape)}."
        )


@untraced
def _wrapped(structure: Structure, given: EdgeInput, edge_feats: int, like: Tensor) -> Edges:
    check_edges(structure, given.rows if isinstance(given, Edges) else given, edge_feats)
    assert given is not None
    return given if isinstance(given, Edges) else Edges(structure, given.to(like))


def edges_of(structure: Structure, given: EdgeInput, edge_feats: int, like: Tensor) -> Edges | None:
    """A layer's third argument, checked, in the type and on the device of ``like``."""
    return None if given is None and not edge_feats else _wrapped(structure, given, edge_feats, like)


def call_part(part: nn.Module, structure: Structure, x: Tensor, edges: EdgeInput) -> Tensor:
    """``part(graph, x)``, with the edge features third if it states ``edge_feats``. A user's part gets a tensor."""
    graph = graph_for(part, structure)
    if edges is None or not edge_feats_of(part):
        return part(graph, x)
    return part(graph, x, edges.rows if isinstance(edges, Edges) and graph is not structure else edges)


class EdgeSum(Layer):
    """``x_i + (m_ii + sum_j S_ij m_ij) W``, for the edge features ``m`` and the shift ``S`` of a graph filter.

    With ``direction="both"``, out-edges add the same with a ``W`` of their own.
    """

    def __init__(
        self,
        edge_feats: int,
        out_feats: int,
        aggregation: str = "quarter",
        direction: str = "undirected",
        loops: bool = False,
    ) -> None:
        super().__init__()
        check_counts(edge_feats=edge_feats)
        check_aggregation(aggregation)
        self.edge_feats, self.flows, self.aggregation, self.loops = edge_feats, flows_of(direction), aggregation, loops
        self.project = Linear(edge_feats * len(self.flows), out_feats, bias=False)

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        edges = _wrapped(structure_of(graph, x), edge_features, self.edge_feats, self.project.weight)
        sums = edges.sums(self.flows, self.aggregation, self.loops).to(self.project.weight.dtype)
        return self.project(sums, x) if x.ndim == 2 else x + self.project(sums)[:, None]
