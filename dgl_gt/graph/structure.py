"""Everything derived from one graph, computed once and kept for as long as the graph lives unchanged."""

import contextlib
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph import khop, slots
from dgl_gt.graph.build import (
    check_weights,
    checked_ids,
    edge_weights,
    graph_sizes,
    node_keys,
    offsets_of,
    owners_of,
    ranges,
)
from dgl_gt.graph.edges import EdgeKind, Flow, StoredEdges, flows_of
from dgl_gt.graph.expander import expander_pattern, interaction_pattern
from dgl_gt.graph.foreign import as_dgl, content_hash
from dgl_gt.graph.pattern import ALL, Pattern

T = TypeVar("T")


class Structure:
    """A graph's patterns, on the host. Get one with ``structure_of``."""

    def __init__(self, graph: DGLGraph) -> None:
        self.num_nodes: int = graph.num_nodes()
        self.num_edges: int = graph.num_edges()
        self.sizes, self.keys = graph_sizes(graph).clone(), node_keys(graph).clone()
        self._graph, self._topology, self._fingerprint = weakref.ref(graph), graph._graph, _fingerprint(graph)
        self._source, self._target = (checked_ids(end, self.num_nodes) for end in graph.edges())
        self._weights = edge_weights(graph)
        self._derived: dict[Hashable, Any] = {}
        self._parent: tuple[Structure, list[slice]] | None = None
        if self._weights is not None:
            check_weights(self._weights)
        if len(self.sizes) > 1 and not torch.equal(self.owners[self._source], self.owners[self._target]):
            raise ValueError("an edge joins two graphs of the batch. Its batch sizes do not match its edges.")

    @untraced
    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """``build()``, computed once for each key."""
        if key not in self._derived:
            with torch.inference_mode(False):  # what inference derives must also serve training
                self._derived[key] = build()
        return self._derived[key]

    def _pattern(self, key: Hashable, flow: Flow | None, build: Callable[["Structure"], Pattern]) -> Pattern:
        """A block-diagonal pattern. A batch that was cut from a larger one joins its members' blocks."""

        def join_or_build() -> Pattern:
            if self._parent is not None:
                parent, members = self._parent
                if (
                    whole := parent.derived(("if it fits", key), lambda: parent._if_it_fits(key, flow, build))
                ) is not None:
                    return whole.diagonal_blocks(members)
            return build(self)

        return self.derived(key, lambda: join_or_build().with_edges(flow and self.stored_edges(flow)))

    @untraced
    def by_node(self, key: Hashable, build: Callable[["Structure"], Tensor]) -> Tensor:
        """A row a node that depends only on its own graph. A batch that was cut from a larger one takes its rows."""

        def cut_or_build() -> Tensor:
            if self._parent is None:
                return build(self)
            parent, members = self._parent
            starts = torch.tensor([member.start for member in members], dtype=torch.int64)
            return parent.by_node(key, build).index_select(0, ranges(starts, self.sizes))

        return self.derived(key, cut_or_build)

    def _if_it_fits(self, key: Hashable, flow: Flow | None, build: Callable[["Structure"], Pattern]) -> Pattern | None:
        with contextlib.suppress(khop.PatternTooLargeError):
            return self._pattern(key, flow, build)
        return None

    def share_with(self, batch: DGLGraph, members: Tensor) -> None:
        """Let ``batch``, which holds these members of this batch, reuse the patterns derived here."""
        starts, sizes = offsets_of(self.sizes)[members].tolist(), self.sizes[members].tolist()
        structure_of(batch)._parent = self, [slice(at, at + size) for at, size in zip(starts, sizes, strict=True)]

    @property
    def graph(self) -> DGLGraph:
        """The graph itself, for layers that are written on DGL."""
        if (graph := self._graph()) is None:
            raise ReferenceError("the graph of this Structure has been dropped. Keep a reference to it.")
        return graph

    @property
    def owners(self) -> Tensor:
        """The graph that each node lies in, int64 ``[N]``."""
        return self.derived("owners", lambda: owners_of(self.sizes))

    def stored_edges(self, flow: Flow) -> StoredEdges:
        """The way back from the pairs of a pattern along this flow to the graph's edges."""
        return StoredEdges(self._source, self._target, flow)

    def stored(self) -> Pattern:
        """The distinct stored edges, loops included."""
        return self._pattern(
            "stored", "in", lambda s: Pattern.from_edges(s._source, s._target, s.num_nodes, s._weights)
        )

    def every_edge(self) -> Pattern:
        """A pair for each stored edge, repeats included, whose slot is that edge."""
        return self.derived("every edge", lambda: slots.every_edge(self.stored_edges("in"), self.num_nodes))

    @untraced
    def adjacency(self, flow: Flow, loops: bool = False) -> Pattern:
        """``A`` without repeats or stored loops, or with ``loops`` ``A + I``."""
        check_choice("flow", flow, ("in", "out", "undirected"))
        if flow == "out":
            return self.adjacency("in", loops).transposed
        return self._pattern(
            ("adjacency", flow, loops), flow, lambda s: s._build_adjacency(flow == "undirected", loops)
        )

    def _build_adjacency(self, symmetric: bool, loops: bool) -> Pattern:
        u, v, weights = self._source, self._target, self._weights
        if loops and weights is not None:  # a stored loop's weight does not count
            weights = weights.masked_fill(u == v, 0)
        nodes = torch.arange(self.num_nodes if loops else 0)
        if weights is not None:
            weights = torch.cat([weights] * (1 + symmetric) + [torch.ones(len(nodes))])
        parts = [(v, u), *[(u, v)] * symmetric, (nodes, nodes)]
        return Pattern.of_pairs(parts, self.num_nodes, weights, loops).known_symmetric(symmetric)

    def neighborhood_sizes(self, flow: Flow, hops: int) -> Tensor:
        """The size of each row of ``(A + I)^hops``, without building it."""
        return self.derived(("sizes", flow, hops), lambda: khop.khop_sizes(self.adjacency(flow), hops))

    @untraced
    def neighborhoods(self, flow: Flow, hops: int, max_neighbors: int | None = None, seed: int = 0) -> Pattern:
        """The pattern of ``(A + I)^hops``, with each row cut to a seeded sample if ``max_neighbors`` is given."""
        if max_neighbors is not None:
            return self._pattern(
                ("capped", flow, hops, max_neighbors, seed),
                flow,
                lambda s: khop.capped_pattern(s.adjacency(flow), hops, max_neighbors, s.keys, seed),
            )
        if hops == 1:
            return self.adjacency(flow, loops=True)
        if flow == "out":
            return self.neighborhoods("in", hops).transposed
        return self._pattern(("exact", flow, hops), flow, lambda s: khop.khop_pattern(s.adjacency(flow), hops))

    @untraced
    def slotted_neighborhoods(self, flow: Flow, hops: int, max_neighbors: int | None = None, seed: int = 0) -> Pattern:
        """``neighborhoods``, with the slots of its pairs' edge features."""

        def build() -> Pattern:
            pattern = self.neighborhoods(flow, hops, max_neighbors, seed)
            return slots.distance_slots(pattern, self.adjacency(flow, loops=True), hops)

        return self.derived(("slotted", flow, hops, max_neighbors, seed), build)

    @untraced
    def slotted_adjacency(self, flow: Flow) -> Pattern:
        """``adjacency``, with the slots of its pairs' edge features."""
        return self.derived(
            ("slotted", flow), lambda: slots.neighbor_slots(self.adjacency(flow), self.adjacency(flow, loops=True))
        )

    @untraced
    def complete(self) -> Pattern:
        """All pairs within each graph. Only for small graphs: ``AllPairs`` is never built."""

        def build() -> Pattern:
            starts, degrees = offsets_of(self.sizes)[self.owners], self.sizes[self.owners]
            return Pattern(offsets_of(degrees), ranges(starts, degrees).int(), self.num_nodes).known_symmetric()

        return self.derived("complete", build)

    def expander(self, degree: int, seed: int) -> Pattern:
        """A random expander within each graph."""
        return self._pattern(
            ("expander", degree, seed), None, lambda s: expander_pattern(s.sizes, s.keys, degree, seed)
        )

    @untraced
    def interactions(self, direction: str, degree: int, seed: int) -> Pattern:
        """Exphormer's pattern over the nodes and, after them, one virtual node a graph."""

        def build() -> Pattern:
            kinds = zip((EdgeKind.REAL, EdgeKind.REVERSED), flows_of(direction), strict=False)
            parts = {kind: self.adjacency(flow) for kind, flow in kinds}
            pattern = interaction_pattern({**parts, EdgeKind.EXPANDER: self.expander(degree, seed)}, self.sizes)
            return pattern.with_edges(self.stored_edges(flows_of(direction)[0]))

        return self.derived(("interactions", direction, degree, seed), build)

    @untraced
    def slotted_interactions(self, direction: str, degree: int, seed: int) -> Pattern:
        """``interactions``, with the slots of its pairs' edge features."""

        def build() -> Pattern:
            carriers = [self.adjacency(flow, loops=True) for flow in flows_of(direction)]
            return slots.interaction_slots(self.interactions(direction, degree, seed), carriers)

        return self.derived(("slotted interactions", direction, degree, seed), build)


Graph: TypeAlias = DGLGraph | Structure | Tensor
"""What layers take: also an ``edge_index``, or a PyG ``Data`` or ``Batch``."""


@dataclass(frozen=True)
class Neighborhoods:
    """The pattern of ``(A + I)^hops``, not yet built: the whole may not fit in memory where a block of rows does."""

    structure: Structure
    flow: Flow
    hops: int
    slotted: bool = False

    def sizes(self) -> Tensor:
        """The pairs in each row."""
        return self.structure.neighborhood_sizes(self.flow, self.hops)

    def rows(self, rows: slice) -> Pattern:
        """Build a block of rows. Only the whole is kept for the next call."""
        structure, flow, hops = self.structure, self.flow, self.hops
        if rows == ALL:
            return (structure.slotted_neighborhoods if self.slotted else structure.neighborhoods)(flow, hops)
        block = khop.khop_rows(structure.adjacency(flow), hops, self.sizes(), rows)
        if self.slotted:
            block = slots.distance_slots(block, structure.adjacency(flow, loops=True), hops, rows.start)
        return block.with_edges(structure.stored_edges(flow).shifted(rows.start))


@dataclass(frozen=True)
class AllPairs:
    """The pattern in which a ``block`` of nodes reads all nodes of the same graph. It is never built."""

    structure: Structure
    block: slice = field(default_factory=lambda: ALL)

    def rows(self, rows: slice) -> "AllPairs":
        """A block of all the rows."""
        return AllPairs(self.structure, rows)


def _fingerprint(graph: DGLGraph) -> list[int | None]:
    """Hashes of all that patterns depend on. DGL shares its edges with the caller, who may edit them in place."""
    keys = node_keys(graph) if "key" in graph.ndata else None
    return [*map(content_hash, (*graph.edges(), graph_sizes(graph), keys, edge_weights(graph)))]


_STRUCTURES: "weakref.WeakKeyDictionary[DGLGraph, Structure]" = weakref.WeakKeyDictionary()


@untraced
def structure_of(graph: Graph, rows: Tensor | None = None) -> Structure:
    """The graph's ``Structure``: the one from the last call, unless the graph has changed since.

    ``rows``, if it is a tensor with a row a node, gives a bare ``edge_index`` its isolated last nodes.
    """
    if isinstance(graph, Structure):
        return graph
    graph = as_dgl(graph, len(rows) if isinstance(rows, Tensor) and rows.ndim else None)
    if not graph.is_homogeneous:
        raise ValueError("the graph must have one node type and one edge type. Convert it with dgl.to_homogeneous.")
    known = _STRUCTURES.get(graph)
    if known is None or known._topology is not graph._graph or known._fingerprint != _fingerprint(graph):
        with torch.inference_mode(False):
            known = _STRUCTURES[graph] = Structure(graph)
    return known
