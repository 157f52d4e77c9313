"""Multi-head attention layers: over a whole graph, over k-hop neighbourhoods, and over Exphormer's pattern."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt.graph.edges import EdgeKind, Flow, flows_of
from dgl_gt.graph.pattern import ALL, Pattern
from dgl_gt.graph.slots import INTERACTION_KINDS, distance_kinds
from dgl_gt.graph.structure import AllPairs, Graph, Neighborhoods, Structure, structure_of
from dgl_gt.nn.edges import EdgeInput, edges_of
from dgl_gt.nn.executor import by_rows
from dgl_gt.nn.layers import Layer, Linear, Rowwise
from dgl_gt.ops import dense_attention, linear, sparse_attention
from dgl_gt.ops.operands import check_dropout

Pairs = Pattern | Neighborhoods | AllPairs
_SMALL = 2**18  # floats, up to which a linear map costs less than calling it


class Heads(Layer):
    """Multi-head attention of a block of rows over all columns.

    ``y_i = W_o sum_j softmax_j(q_i . k_j / sqrt(D)) v_j`` over the pattern's pairs ``j -> i``.
    With ``norm_limit``, each of Q, K and V is scaled down to at most that spectral norm (the paper's assumption 2).
    With ``table_width``, each pair has a row of that width, whose images are added to its key and its value.
    """

    blockwise = True

    def __init__(
        self, hidden: int, num_heads: int, norm_limit: float | None, output_map: bool = True, table_width: int = 0
    ) -> None:
        super().__init__()
        check_counts(hidden=hidden, num_heads=num_heads)
        if hidden % num_heads:
            raise ValueError(f"hidden ({hidden}) must be a multiple of num_heads ({num_heads}).")
        if norm_limit is not None and not norm_limit > 0:
            raise ValueError(f"norm_limit must be positive, got {norm_limit}.")
        self.num_heads, self.norm_limit = num_heads, norm_limit
        self.qkv = nn.Parameter(torch.empty(3, hidden, hidden))
        self.table_width = table_width
        self.edge_maps = nn.Parameter(torch.empty(2, table_width, hidden)) if table_width else None
        self._initialize()
        self.out = Linear(hidden, hidden) if output_map else Rowwise()

    def _initialize(self) -> None:
        bound = self.qkv.shape[2] ** -0.5
        nn.init.uniform_(self.qkv, -bound, bound)
        if self.edge_maps is not None:
            nn.init.uniform_(self.edge_maps, -(self.table_width**-0.5), self.table_width**-0.5)

    def maps(self, which: slice = ALL) -> Tensor:
        """Q, K and V as they are applied, ``[3, hidden, hidden]``, or some of them."""
        maps = self.qkv if which is ALL else self.qkv[which]
        if self.norm_limit is None:
            return maps
        norms = torch.linalg.matrix_norm(maps.to(torch.promote_types(maps.dtype, torch.float32)), ord=2, keepdim=True)
        return maps / (norms / self.norm_limit).clamp(min=1).to(maps.dtype)

    def _project(self, x: Tensor, which: slice) -> list[Tensor]:
        return [linear(x, weight).unflatten(1, (self.num_heads, -1)) for weight in self.maps(which)]

    def queries(self, x: Tensor) -> Tensor:
        """The queries of some rows, ``[R, H, D]``."""
        return self._project(x, slice(0, 1))[0]

    def own_scoring(self) -> dict[str, Tensor]:
        """The options of the attention op that are weights of these heads."""
        return {} if self.edge_maps is None else {"edge_maps": self.edge_maps.unflatten(2, (self.num_heads, -1))}

    def columns(self, x: Tensor) -> list[Tensor]:
        """The keys and the values of all columns, each ``[N, H, D]``."""
        return self._project(x, slice(1, 3))

    def shared(self, x: Tensor) -> dict[str, Any]:
        """What ``forward`` takes of all nodes. A small training step gets its queries from the same product."""
        if not torch.is_grad_enabled() or x.numel() > _SMALL:
            return {"columns": self.columns(x)}
        queries, *columns = linear(x, self.maps().flatten(0, 1)).unflatten(1, (3, self.num_heads, -1)).unbind(1)
        return {"columns": columns, "queries": queries}

    def forward(
        self,
        pattern: Pattern | AllPairs,
        x: Tensor,
        add: Tensor | None = None,
        *,
        columns: list[Tensor],
        queries: Tensor | None = None,
        **scoring: Any,
    ) -> Tensor:
        """Map the rows' features ``[R, hidden]`` to ``y + add``. ``scoring`` holds options of the attention op."""
        q, (k, v) = self.queries(x) if queries is None else queries, columns
        if isinstance(pattern, AllPairs):
            mixed = dense_attention(pattern.structure, q, k, v, rows=pattern.block, **scoring)
        else:
            mixed = sparse_attention(pattern, q, k, v, **scoring, **self.own_scoring())  # type: ignore[arg-type]
        return self.out(mixed.flatten(1), add)


class Attention(Layer):
    """Self-attention on node features ``[N, hidden]``: the sum over some patterns, each with heads of its own.

    With ``edge_feats``, each copy of the heads reads a table of the edges along its ``edge_flows``, and of ``kinds``.
    """

    def __init__(
        self,
        hidden: int,
        num_heads: int,
        dropout: float,
        norm_limit: float | None,
        copies: int = 1,
        output_map: bool = True,
        edge_feats: int = 0,
        edge_flows: Sequence[tuple[Flow, ...]] = (),
        kinds: int = 0,
    ) -> None:
        super().__init__()
        check_dropout(dropout, "attention_dropout")
        check_counts(least=0, edge_feats=edge_feats)
        width = kinds + edge_feats * len(edge_flows[0]) if edge_feats else 0
        self.heads = nn.ModuleList(Heads(hidden, num_heads, norm_limit, output_map, width) for _ in range(copies))
        self.hidden, self.dropout = hidden, dropout
        self.edge_feats, self.edge_flows, self.kinds = edge_feats, tuple(edge_flows), kinds

    def patterns(self, structure: Structure) -> list[Pairs]:
        """Which nodes attend to which, for each copy of the heads."""
        raise NotImplementedError

    def scoring(self) -> dict[str, Any]:
        """The options of the attention op."""
        return {"dropout": self.dropout if self.training else 0.0}

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        structure = structure_of(graph, x)
        edges = edges_of(structure, edge_features, self.edge_feats, x)
        y: Any = None
        for copy, (heads, pattern) in enumerate(zip(self.heads, self.patterns(structure), strict=True)):
            table = {} if edges is None else {"edge_features": edges.table(self.edge_flows[copy], self.kinds)}
            y = by_rows(heads, pattern, x, y, overwrite=y, **heads.shared(x), **self.scoring(), **table)  # type: ignore[operator]
        return y


class DenseAttention(Attention):
    """Each node attends to all nodes of its graph (the paper's equation 8)."""

    def __init__(self, hidden: int, num_heads: int = 4, dropout: float = 0.0, norm_limit: float | None = None) -> None:
        super().__init__(hidden, num_heads, dropout, norm_limit)

    def patterns(self, structure: Structure) -> list[Pairs]:
        return [AllPairs(structure)]


class SparseAttention(Attention):
    """Each node attends to the nodes within ``hops``, itself included: the pattern of ``(A + I)^hops``.

    With ``direction="both"``, the pattern of the transpose gets heads and a softmax of its own, and the two are added.
    ``max_neighbors`` cuts each neighbourhood to a sample of that size, chosen by ``seed`` and the nodes' keys.
    With ``edge_feats``, a pair's key and value gain its edges' features, or else a learned vector for its distance.
    """

    def __init__(
        self,
        hidden: int,
        num_heads: int = 4,
        dropout: float = 0.0,
        norm_limit: float | None = None,
        hops: int = 1,
        direction: str = "undirected",
        max_neighbors: int | None = None,
        seed: int = 0,
        edge_feats: int = 0,
    ) -> None:
        flows = flows_of(direction)
        check_counts(hops=hops, max_neighbors=1 if max_neighbors is None else max_neighbors)
        tables = edge_feats, [(flow,) for flow in flows], distance_kinds(hops)
        super().__init__(hidden, num_heads, dropout, norm_limit, len(flows), True, *tables)
        self.flows, self.hops, self.max_neighbors, self.seed = flows, hops, max_neighbors, seed

    def patterns(self, structure: Structure) -> list[Pairs]:
        if self.hops > 1 and self.max_neighbors is None:
            return [Neighborhoods(structure, flow, self.hops, self.edge_feats > 0) for flow in self.flows]
        build = structure.slotted_neighborhoods if self.edge_feats else structure.neighborhoods
        return [build(flow, self.hops, self.max_neighbors, self.seed) for flow in self.flows]


class NeighborAttention(Attention):
    """Each node attends to its neighbours and not to itself, with no output map: the layer around it supplies both."""

    def __init__(
        self,
        hidden: int,
        num_heads: int = 4,
        dropout: float = 0.0,
        norm_limit: float | None = None,
        direction: str = "undirected",
        edge_feats: int = 0,
    ) -> None:
        flows = flows_of(direction)
        super().__init__(hidden, num_heads, dropout, norm_limit, len(flows), False, edge_feats, [(f,) for f in flows])
        self.flows = flows

    def patterns(self, structure: Structure) -> list[Pairs]:
        return [(structure.slotted_adjacency if self.edge_feats else structure.adjacency)(flow) for flow in self.flows]


class ExphormerAttention(Attention):
    """Attention over real edges, expander edges and virtual nodes (Shirzad et al., 2023).

    It acts on ``[N + B, hidden]``: the nodes, then each graph's virtual node. The score of ``j -> i`` is
    ``clamp(sum_c q_ic k_jc e_c / sqrt(D), -5, 5)``, with a learned ``e`` for each kind of edge.
    With ``edge_feats``, a pair's key and value gain its edges' features, or else a learned vector for its kind.
    """

    def __init__(
        self,
        hidden: int,
        num_heads: int = 4,
        dropout: float = 0.0,
        norm_limit: float | None = None,
        expander_degree: int = 3,
        direction: str = "undirected",
        seed: int = 0,
        edge_feats: int = 0,
    ) -> None:
        tables = edge_feats, [flows_of(direction)], INTERACTION_KINDS
        super().__init__(hidden, num_heads, dropout, norm_limit, 1, True, *tables)
        check_counts(expander_degree=expander_degree)
        self.expander_degree, self.direction, self.seed = expander_degree, direction, seed
        kinds = len(EdgeKind) - 2 + len(flows_of(direction))
        self.kind_scale = nn.Parameter(torch.empty(kinds, num_heads, hidden // num_heads))
        self._initialize()

    def _initialize(self) -> None:
        nn.init.normal_(self.kind_scale)

    def patterns(self, structure: Structure) -> list[Pairs]:
        build = structure.slotted_interactions if self.edge_feats else structure.interactions
        return [build(self.direction, self.expander_degree, self.seed)]

    def scoring(self) -> dict[str, Any]:
        return {**super().scoring(), "kind_scale": self.kind_scale, "clamp": 5.0}


class AttentionConstants(NamedTuple):
    """The constants of the paper's assumption 2."""

    C_Q: float
    C_K: float
    C_V: float


def attention_constants(model: nn.Module) -> AttentionConstants:
    """The largest spectral norms of Q, K and V over a model's attention layers."""
    maps = [module.maps().detach() for module in model.modules() if isinstance(module, Heads)]
    if not maps:
        raise ValueError(f"{type(model).__name__} has no attention layer, so it has no constants C_Q, C_K and C_V.")
    return AttentionConstants(
        *torch.stack([torch.linalg.matrix_norm(m.double(), ord=2) for m in maps]).amax(0).tolist()
    )
