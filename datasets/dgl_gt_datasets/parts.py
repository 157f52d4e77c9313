"""The graphs that users hold, in one plain form, and joined into one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dgl_gt import DGLGraph
from dgl_gt.graph.build import check_weights, graph_sizes, make_graph, node_keys
from dgl_gt_datasets.arrays import check_range, symmetrised

# Entries of a part's data that become fields of the data set.
FEATURES, TIMES, TYPES = "_features", "_times", "_types"


@dataclass(frozen=True, eq=False)
class Part:
    """What one given graph holds: data with a row a node, an edge or a graph. Only tensors can stay on a graph."""

    edges: np.ndarray  # [E, 2]
    sizes: list[int]  # a batch has several
    ndata: dict[str, Any] = field(default_factory=dict)
    edata: dict[str, Any] = field(default_factory=dict)
    gdata: dict[str, Any] = field(default_factory=dict)
    type_names: tuple[str, ...] = ()


def on_host(values: Any) -> Any:
    """A tensor as an array; anything else as it is."""
    if not isinstance(values, Tensor):
        return values
    dense = values.detach().cpu().to_dense()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()


def part_of(graph: Any, num_nodes: int | None) -> Part:
    """A graph of any supported type. ``num_nodes`` is for edge arrays, which do not tell it."""
    if isinstance(graph, DGLGraph):
        ndata, edata = ({key: x.detach().cpu() for key, x in data.items()} for data in (graph.ndata, graph.edata))
        ndata |= {"key": node_keys(graph)} if "key" in ndata else {}
        return Part(torch.stack(graph.edges(), dim=1).long().cpu().numpy(), graph_sizes(graph).tolist(), ndata, edata)
    if scipy.sparse.issparse(graph):
        if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
            raise ValueError(f"an adjacency matrix must be square, got {list(graph.shape)}.")
        source, target, values = scipy.sparse.find(graph)
        edata = {} if (values == 1).all() else {"weight": torch.from_numpy(values.astype(np.float32))}
        return Part(np.stack([source, target], axis=1).astype(np.int64), [graph.shape[0]], edata=edata)
    edges = _edge_array(graph)
    nodes = int(np.nan_to_num(edges.max(initial=0))) + 1 if num_nodes is None else num_nodes
    check_range(edges, 0, nodes - 1, f"with {nodes} nodes, the edges' node ids")
    return Part(edges.astype(np.int64), [nodes])


def _edge_array(graph: Any) -> np.ndarray:
    """``[E, 2]``."""
    is_pair = isinstance(graph, tuple) and len(graph) == 2
    edges = np.asarray([on_host(end) for end in graph] if is_pair else on_host(graph))
    if edges.size == 0:
        return np.empty((0, 2), dtype=np.int64)
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iuf":
        raise ValueError(
            f"a graph must be of DGL, PyG or networkx, a SciPy sparse matrix or node numbers [E, 2] or [2, E], got a "
            f"{type(graph).__name__} of {edges.dtype} {list(edges.shape)}. Wrap a dense adjacency matrix in "
            "scipy.sparse.csr_array; read_tables takes named nodes."
        )
    if edges.shape == (2, 2) and not is_pair and edges[0, 1] != edges[1, 0]:
        raise ValueError(f"{edges.tolist()} may hold an edge a row or an edge a column. Pass (sources, targets).")
    return edges.T if is_pair or edges.shape[1] != 2 else edges


def join(parts: Sequence[Part], add_reverses: bool) -> DGLGraph:
    """One graph, with the node and edge data that every part has. Absent weights are 1, and absent keys count up."""
    counts = [sum(part.sizes) for part in parts]
    if not sum(counts):
        raise ValueError("the graph has no node.")
    starts = np.cumsum([0, *counts[:-1]], dtype=np.int64)
    u, v = np.concatenate([part.edges + start for part, start in zip(parts, starts, strict=True)]).T
    ndata, edata = [part.ndata for part in parts], [part.edata for part in parts if len(part.edges)]
    if any(isinstance(data.get("key"), Tensor) for data in ndata):
        ndata = [{"key": torch.cat([torch.arange(size) for size in part.sizes]), **part.ndata} for part in parts]
    if any("weight" in data for data in edata):
        edata = [{**part.edata, "weight": _weights(part)} for part in parts if len(part.edges)]
    edge_data = _shared(edata)
    if add_reverses and len(u):
        u, v, edge_data = _with_reverses(u, v, edge_data, sum(counts))
    sizes = [size for part in parts for size in part.sizes]
    graph = make_graph(u, v, sum(counts), sizes=sizes if len(sizes) > 1 else None)
    graph.ndata.update(_shared(ndata))
    graph.edata.update(edge_data)
    return graph


def _weights(part: Part) -> Tensor:
    weights = part.edata.get("weight", torch.ones(len(part.edges)))
    if not isinstance(weights, Tensor) or weights.numel() != len(part.edges):
        raise ValueError(f"an edge's weight must be one number, but the first are {on_host(weights[:3])!r}.")
    check_weights(weights := weights.reshape(-1).float())
    return weights


def _shared(data: list[dict[str, Any]]) -> dict[str, Tensor]:
    """The entries that all have, with rows of one shape, end to end."""
    found = {
        key: [each[key] for each in data if isinstance(each.get(key), Tensor)] for key in (data[0] if data else ())
    }
    return {
        key: torch.cat(values) if len(values) > 1 else values[0]
        for key, values in found.items()
        if len(values) == len(data) and len({x.shape[1:] for x in values}) == 1
    }


def _with_reverses(
    u: np.ndarray, v: np.ndarray, data: dict[str, Tensor], nodes: int
) -> tuple[np.ndarray, np.ndarray, dict[str, Tensor]]:
    """Each missing reverse follows its edge, with that edge's data. A pair gets its largest weight both ways."""
    stored = scipy.sparse.csr_array((np.ones(len(u), bool), (u, v)), shape=(nodes, nodes))
    origin = np.repeat(np.arange(len(u)), np.where(stored[v, u], 1, 2))
    is_added = np.diff(origin, prepend=-1) == 0
    rows = {key: x[origin] for key, x in data.items()}
    if "weight" in data:
        *pairs, largest = symmetrised(u, v, data["weight"].numpy())
        rows["weight"] = torch.from_numpy(scipy.sparse.csr_array((largest, pairs), (nodes, nodes))[u, v][origin])
    return np.where(is_added, v[origin], u[origin]), np.where(is_added, u[origin], v[origin]), rows
