"""Multi-head attention layers: over a whole graph, over k-hop neighbourhoods, and over Exphormer's pattern."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.blocks import RowSource, rows_of
from dgl_gt.graph.expander import EdgeKind
from dgl_gt.graph.structure import Flow, Structure, flows_of, structure_of
from dgl_gt.nn.layers import Linear
from dgl_gt.ops import dense_attention, linear, sparse_attention
from dgl_gt.ops.operands import check_dropout

Attend = Callable[[slice, Tensor, Tensor, Tensor], Tensor]
"""Attention of a block of rows, given its queries and all keys and values."""


class Heads(nn.Module):
    """The linear maps Q, K and V of all heads, and the output map.

    With ``norm_limit``, each of Q, K and V is scaled down to at most that spectral norm (the paper's assumption 2).
    """

    def __init__(self, hidden: int, num_heads: int, norm_limit: float | None) -> None:
        super().__init__()
        check_counts(hidden=hidden, num_heads=num_heads)
        if hidden % num_heads:
            raise ValueError(f"hidden ({hidden}) must be a multiple of num_heads ({num_heads}).")
        if norm_limit is not None and not norm_limit > 0:
            raise ValueError(f"norm_limit must be positive, got {norm_limit}.")
        self.num_heads, self.norm_limit = num_heads, norm_limit
        self.qkv = nn.Parameter(torch.empty(3, hidden, hidden).uniform_(-(hidden**-0.5), hidden**-0.5))
        self.out = Linear(hidden, hidden)

    def maps(self) -> Tensor:
        """Q, K and V as they are applied, ``[3, hidden, hidden]``."""
        if self.norm_limit is None:
            return self.qkv
        norms = torch.linalg.matrix_norm(self.qkv, ord=2, keepdim=True)
        return self.qkv / (norms / self.norm_limit).clamp(min=1)

    def over(self, structure: Structure, x: RowSource, count: int, attend: Attend) -> Callable[..., Tensor]:
        """Make the keys and values of all ``count`` rows, and return what gives the output's rows (plus ``add``)."""

        def project(weight: Tensor, rows: slice) -> Tensor:
            return linear(x(rows), weight).unflatten(1, (self.num_heads, -1))

        to_q, to_k, to_v = self.maps().unbind()
        k, v = (structure.blocks.map(functools.partial(project, weight), count) for weight in (to_k, to_v))
        return lambda rows, add=None: self.out(attend(rows, project(to_q, rows), k, v).flatten(1), add)


class Attention(nn.Module):
    """Self-attention on node features ``[N, hidden]``. A subclass says which nodes attend to which."""

    def __init__(self, hidden: int, num_heads: int, dropout: float, norm_limit: float | None, copies: int = 1) -> None:
        super().__init__()
        check_dropout(dropout, "attention_dropout")
        self.heads = nn.ModuleList(Heads(hidden, num_heads, norm_limit) for _ in range(copies))
        self.hidden, self.dropout = hidden, dropout
        self.whole_width = 2 * hidden * copies

    @property
    def rate(self) -> float:
        """The dropout in force."""
        return self.dropout if self.training else 0.0

    def num_rows(self, structure: Structure) -> int:
        """The rows that the layer reads and writes."""
        return structure.num_nodes

    def attend(self, structure: Structure, copy: int, rows: slice, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Attention of these rows, for one copy of the heads."""
        raise NotImplementedError

    def over(self, structure: Structure, x: RowSource) -> RowSource:
        """Do the work that needs all of ``x``, and return what gives the output's rows."""
        count = self.num_rows(structure)
        parts = [
            heads.over(structure, x, count, functools.partial(self.attend, structure, copy))  # type: ignore[operator]
            for copy, heads in enumerate(self.heads)
        ]
        return lambda rows: functools.reduce(lambda total, part: part(rows, total), parts[1:], parts[0](rows))

    def forward(self, graph: DGLGraph | Structure, x: Tensor) -> Tensor:
        structure = structure_of(graph)
        return structure.blocks.map(self.over(structure, functools.partial(rows_of, x)), self.num_rows(structure))


class DenseAttention(Attention):
    """Each node attends to all nodes of its graph (the paper's equation 8)."""

    def __init__(self, hidden: int, num_heads: int = 4, dropout: float = 0.0, norm_limit: float | None = None) -> None:
        super().__init__(hidden, num_heads, dropout, norm_limit)

    def attend(self, structure: Structure, copy: int, rows: slice, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return dense_attention(structure, q, k, v, dropout=self.rate, rows=rows)


class SparseAttention(Attention):
    """Each node attends to the nodes within ``hops``, itself included: the pattern of ``(A + I)^hops``.

    With ``direction="both"``, the pattern of the transpose gets heads and a softmax of its own, and the two are added.
    ``max_neighbors`` cuts each neighbourhood to a sample of that size, chosen by ``seed`` and the nodes' keys.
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
    ) -> None:
        flows: tuple[Flow, ...] = flows_of(direction)
        super().__init__(hidden, num_heads, dropout, norm_limit, copies=len(flows))
        check_counts(hops=hops, max_neighbors=1 if max_neighbors is None else max_neighbors)
        self.flows, self.hops, self.max_neighbors, self.seed = flows, hops, max_neighbors, seed

    def attend(self, structure: Structure, copy: int, rows: slice, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        outputs, done = [], 0
        for pattern in structure.neighborhood_rows(rows, self.flows[copy], self.hops, self.max_neighbors, self.seed):
            queries = q if pattern.num_rows == len(q) else q[done : done + pattern.num_rows]
            outputs.append(sparse_attention(pattern, queries, k, v, dropout=self.rate))
            done += pattern.num_rows
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class ExphormerAttention(Attention):
    """Attention over real edges, expander edges and virtual nodes (Shirzad et al., 2023).

    It acts on ``[N + B, hidden]``: the nodes, then each graph's virtual node. The score of ``j -> i`` is
    ``clamp(sum_c q_ic k_jc e_c / sqrt(D), -5, 5)``, with a learned ``e`` for each kind of edge.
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
    ) -> None:
        super().__init__(hidden, num_heads, dropout, norm_limit)
        check_counts(expander_degree=expander_degree)
        self.expander_degree, self.direction, self.seed = expander_degree, direction, seed
        kinds = len(EdgeKind) - 2 + len(flows_of(direction))
        self.kind_scale = nn.Parameter(torch.randn(kinds, num_heads, hidden // num_heads))

    def num_rows(self, structure: Structure) -> int:
        return structure.num_nodes + len(structure.sizes)

    def attend(self, structure: Structure, copy: int, rows: slice, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        pattern = structure.interactions(self.direction, self.expander_degree, self.seed).rows(rows)
        return sparse_attention(pattern, q, k, v, dropout=self.rate, kind_scale=self.kind_scale, clamp=5.0)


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
