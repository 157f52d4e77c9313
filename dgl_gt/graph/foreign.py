"""PyG's graphs as DGL's. PyG itself is never imported."""

from typing import Any

import torch
import xxhash
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.build import make_graph

_CONVERTED = WeakIdKeyDictionary()  # by edge_index, so that a graph's patterns serve every epoch


def content_hash(x: Tensor | None) -> int | None:
    """A hash of a tensor's bytes."""
    return None if x is None else xxhash.xxh3_64_intdigest(x.detach().cpu().contiguous().numpy().data)


def as_dgl(graph: Any, num_nodes: int | None = None) -> DGLGraph:
    """A ``DGLGraph`` as it is, or that of a PyG ``Data`` or ``Batch``, or of an ``edge_index`` on ``num_nodes``."""
    if any(getattr(each, "is_block", False) is True for each in (graph if isinstance(graph, list) else [graph])):
        raise ValueError(
            "a sampler's blocks hold one hop a layer, but these models read several hops in a layer. Give them a "
            "subgraph, such as dgl.dataloading.ShaDowKHopSampler or dgl_gt.sampling.sample makes."
        )
    if isinstance(graph, DGLGraph):
        return graph
    edges, weights, starts = (getattr(graph, name, None) for name in ("edge_index", "edge_weight", "ptr"))
    edges = graph if isinstance(graph, Tensor) else edges
    if not isinstance(edges, Tensor) or edges.ndim != 2 or len(edges) != 2 or edges.is_floating_point():
        shown = f"{graph.dtype} {list(graph.shape)}" if isinstance(graph, Tensor) else type(graph).__name__
        raise TypeError(
            f"expected a DGLGraph, a PyG Data or Batch of one node type, or an integer edge_index [2, E], got {shown}. "
            "Calls take the graph first."
        )
    num_nodes = getattr(graph, "num_nodes", None) or num_nodes or (int(edges.max()) + 1 if edges.numel() else 0)
    weights = None if weights is None else weights.detach().float().flatten()
    state = num_nodes, *map(content_hash, (edges, weights, starts))
    if edges not in _CONVERTED or _CONVERTED[edges][0] != state:
        with torch.inference_mode(False):
            source, target = edges.detach().as_subclass(Tensor).clone()  # a copy lets the key die
            sizes = None if starts is None else starts.diff()
            made = make_graph(source, target, num_nodes, sizes=sizes, weights=weights)
            if getattr(graph, "edge_attr", None) is not None and not torch.equal(made.edges()[0], source.long().cpu()):
                raise ValueError(
                    "this Batch's edges are not grouped by graph, so its edge_attr would not match them. "
                    "Order both with torch_geometric.utils.sort_edge_index."
                )
            _CONVERTED[edges] = state, made
    return _CONVERTED[edges][1]
