"""Attention among all nodes of each graph of a batch, on torch's fused kernel or, where they are faster, on ours."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.build import offsets_of
from dgl_gt.graph.pattern import ALL
from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.ops.cpu import dense_attention as cpu
from dgl_gt.ops.operands import check_dropout

T = TypeVar("T")

_SMALL = 64  # graphs up to this size are padded to a multiple of 8 and share a call
_SCORES_AT_ONCE = 2**22
_GRAPHS_AT_ONCE = 2**15  # CUDA's kernels fail from 2**16


class _Group(NamedTuple):
    """Graphs that share one call, padded to the same numbers of queries and keys."""

    graphs: int
    queries: int
    keys: int
    mask: Tensor | None


class _Plan(NamedTuple):
    groups: list[_Group]
    query_rows: Tensor
    key_rows: Tensor
    output_rows: Tensor


def _make_plan(sizes: Tensor, rows: slice, device: torch.device) -> _Plan:
    offsets = offsets_of(sizes)
    start, stop, _ = rows.indices(int(offsets[-1]))
    query_offsets = offsets.clamp(start, stop) - start
    query_sizes = query_offsets.diff()
    present = query_sizes.nonzero()[:, 0]
    members = defaultdict(list)
    for graph, size in zip(present.tolist(), sizes[present].tolist(), strict=True):
        members[size if size > _SMALL else -(-size // 8) * 8].append(graph)

    def padded(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        steps = torch.arange(int(counts.max()))
        return starts[:, None] + torch.minimum(steps, counts[:, None] - 1), steps < counts[:, None]

    groups, query_rows, key_rows, real = [], [], [], []
    for graphs in (part for alike in members.values() for part in torch.tensor(alike).split(_GRAPHS_AT_ONCE)):
        queries, real_queries = padded(query_offsets[graphs], query_sizes[graphs])
        keys, real_keys = padded(offsets[graphs], sizes[graphs])
        mask = None if real_keys.all() else real_keys[:, None, None].to(device)
        groups.append(_Group(len(graphs), queries.shape[1], keys.shape[1], mask))
        query_rows.append(queries.flatten())
        key_rows.append(keys.flatten())
        real.append(real_queries.flatten())
    places, all_queries = torch.cat(real).nonzero()[:, 0], torch.cat(query_rows)
    output_rows = torch.empty_like(places).index_put_((all_queries[places],), places)
    return _Plan(groups, all_queries.to(device), torch.cat(key_rows).to(device), output_rows.to(device))


def _planned(make: Callable[..., T], structure: Structure, rows: slice, *rest: Hashable) -> T:
    """``make(sizes, rows, *rest)``. For all rows it is made once."""
    build = functools.partial(make, structure.sizes, rows, *rest)
    return structure.derived((make.__name__, *rest), build) if rows == ALL else build()


def _suits_tiles(structure: Structure, q: Tensor, k: Tensor, v: Tensor) -> bool:
    is_plain = all(x.is_cpu and x.dtype == torch.float32 and x.numel() for x in (q, k, v))
    return is_plain and not torch.is_autocast_enabled("cpu") and cpu.beats_torch(structure.sizes, q.shape[2])


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Attention on ``[B, n, H, D]``."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    if q.is_cuda:  # the fused kernels take only multiples of 8, and the fallback keeps every score
        width = q.shape[-1]
        q, k, v = (F.pad(x, (0, -width % 8)) if width % 8 else x for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, scale=width**-0.5)[..., :width].transpose(1, 2)
    step = max(1, _SCORES_AT_ONCE // max(1, k.shape[:3].numel()))
    if not dropout or step >= q.shape[2]:
        return F.scaled_dot_product_attention(q, k, v, mask, dropout).transpose(1, 2)
    # With dropout, torch's CPU kernel would keep every score. Recompute them a few rows at a time instead.
    parts = [
        checkpoint(F.scaled_dot_product_attention, rows, k, v, mask, dropout, use_reentrant=False)
        for rows in q.split(step, dim=2)
    ]
    return torch.cat(parts, dim=2).transpose(1, 2)


@untraced  # the grouping differs from batch to batch, and the kernels are fused already
def dense_attention(
    graph: Graph, q: Tensor, k: Tensor, v: Tensor, *, dropout: float = 0.0, rows: slice = ALL
) -> Tensor:
    """``y_i = sum_j softmax_j(q_i . k_j / sqrt(D)) v_j`` over the nodes ``j`` of the graph that ``i`` lies in.

    No ``N x N`` tensor is made, and no graph is padded to the size of a much larger one.

    Args:
        q, k, v: ``[N, H, D]``.
        rows: the consecutive nodes that ``q`` holds, if not all.
    """
    check_dropout(dropout)
    structure = structure_of(graph, k)
    count = len(range(structure.num_nodes)[rows])
    if q.ndim != 3 or len(q) != count or not k.shape == v.shape == (structure.num_nodes, *q.shape[1:]):
        raise ValueError(
            f"q must be [{count}, H, D], and k and v [{structure.num_nodes}, H, D], a row a node. "
            f"Got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}."
        )
    if not dropout and _suits_tiles(structure, q, k, v):
        return cpu.DenseAttention.apply(q, k, v, _planned(cpu.tiles_for, structure, rows))
    if len(structure.sizes) == 1 or not count:
        return _attend(q[None], k[None], v[None], None, dropout).squeeze(0)
    plan = _planned(_make_plan, structure, rows, q.device)
    queries = q.index_select(0, plan.query_rows).split([group.graphs * group.queries for group in plan.groups])
    key_counts = [group.graphs * group.keys for group in plan.groups]
    keys, values = (x.index_select(0, plan.key_rows).split(key_counts) for x in (k, v))
    outputs = []
    for group, *operands in zip(plan.groups, queries, keys, values, strict=True):
        gq, gk, gv = (x.unflatten(0, (group.graphs, -1)) for x in operands)
        outputs.append(_attend(gq, gk, gv, group.mask, dropout).flatten(0, 1))
    return torch.cat(outputs).index_select(0, plan.output_rows)
