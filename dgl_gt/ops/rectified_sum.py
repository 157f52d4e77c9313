"""The sum of messages that edge features have changed before a ReLU: the sparse step of GINE (Hu et al., 2020)."""

import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.pattern import Pattern
from dgl_gt.ops import reference
from dgl_gt.ops.cpu.rectified_sum import MAX_WIDTH, RectifiedSum
from dgl_gt.ops.operands import check_table, patterns_for


@untraced
def rectified_sum(graph: DGLGraph | Pattern, x: Tensor, edge_features: Tensor, edge_map: Tensor) -> Tensor:
    """``y_i = sum_j relu(x_j + e_ij W)`` over the stored edges ``j -> i``, repeats included.

    On the CPU, up to a width of 512, it is fused and keeps no message. Otherwise the plain reference runs.

    Args:
        graph: a ``Pattern`` may be rectangular. Its weights multiply the messages.
        x, edge_map: ``[N, width]`` and ``W``, ``[F, width]``.
        edge_features: ``[E, F]``, a row a stored edge. For a ``Pattern``, a row a pair, or a slot.
    """
    rows, columns = patterns_for(graph, x, edge_features, edge_map, slotted=True)
    if x.ndim != 2 or len(x) != rows.num_cols or not x.is_floating_point():
        raise ValueError(f"x must be a float tensor [{rows.num_cols}, width], got {x.dtype} {list(x.shape)}.")
    check_table("edge_features", edge_features, graph, rows)
    if list(edge_map.shape) != (shape := [edge_features.shape[1], x.shape[1]]):
        raise ValueError(f"edge_map must be {shape}, got {list(edge_map.shape)}.")
    exact = torch.promote_types(x.dtype, torch.float32)
    operands = [each.to(x.device, exact) for each in (x, edge_features, edge_map)]
    if x.is_cpu and exact == torch.float32 and 0 < x.shape[1] <= MAX_WIDTH:
        return RectifiedSum.apply(*operands, rows, columns).to(x.dtype)
    return reference.rectified_sum(rows, *operands).to(x.dtype)
