"""PyG and networkx graphs. Neither library is imported: whoever holds such a graph has done that."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_gt_datasets.arrays import check_range
from dgl_gt_datasets.parts import Part

PYG_NAMES = {"x": "feat", "y": "label", "edge_weight": "weight", "edge_attr": "feat"}


def is_instance(value: Any, module: str, *names: str) -> bool:
    """``isinstance`` for the classes of a module that may not be installed."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in names))


def foreign_part(graph: Any) -> Part | None:
    """What a PyG or networkx graph holds, or None for any other type."""
    if is_instance(graph, "torch_geometric.data", "Data"):
        return _from_pyg(graph)
    return _from_networkx(graph) if is_instance(graph, "networkx", "Graph") else None


def _from_pyg(data: Any) -> Part:
    """``x``, ``y``, ``edge_attr`` and ``edge_weight`` take DGL's names. An attribute's length tells whose it is."""
    if data.edge_index is None and ("adj_t" in data or "adj" in data):
        raise ValueError("the graph has a sparse adjacency but no edge_index. Load it without ToSparseTensor.")
    sizes = data.ptr.diff().tolist() if "ptr" in data else [data.num_nodes or 0]
    edges = np.empty((0, 2), np.int64) if data.edge_index is None else data.edge_index.cpu().numpy().T
    if edges.ndim != 2 or edges.shape[1] != 2:
        raise ValueError(f"edge_index must be [2, E], got {list(edges.T.shape)}.")
    check_range(edges, 0, sum(sizes) - 1, f"with {sum(sizes)} nodes, the edges' node ids")
    part = Part(edges.astype(np.int64), sizes)
    for key, given in data.to_dict().items():
        if key in ("edge_index", "num_nodes", "batch", "ptr"):
            continue
        value = given.detach().cpu() if isinstance(given, Tensor) else given
        is_rows = isinstance(value, list) or getattr(value, "ndim", 0) > 0
        rows, name = len(value) if is_rows else None, PYG_NAMES.get(key, key)
        if rows == len(edges) and (
            key.startswith("edge") or (rows != sum(sizes) and key != "y" and rows != len(sizes))
        ):
            part.edata[name] = value
        elif rows == sum(sizes):
            part.ndata[name] = value
        elif key in ("x", "edge_weight", "edge_attr"):
            raise ValueError(f"the graph has {sum(sizes)} nodes and {len(edges)} edges, but {key} has {rows} rows.")
        if rows == len(sizes) or (len(sizes) == 1 and rows != sum(sizes)):
            part.gdata[name] = value if rows == len(sizes) else [value.tolist() if isinstance(value, Tensor) else value]
    return part


def _from_networkx(graph: Any) -> Part:
    """Nodes are numbered in the graph's own order. An undirected edge is stored both ways."""
    number = {node: index for index, node in enumerate(graph)}
    edges = [(number[u], number[v], {"weight": 1, **data}) for u, v, data in graph.edges(data=True)]
    if not graph.is_directed():
        edges += [(v, u, data) for u, v, data in edges if u != v]
    ndata, edata = _attributes([data for _, data in graph.nodes(data=True)]), _attributes([e[2] for e in edges])
    if "x" in ndata and "feat" not in ndata and getattr(ndata["x"], "ndim", 0) == 2:  # as PyG's to_networkx writes it
        ndata["feat"] = ndata.pop("x")
    if "edge_attr" in edata and "feat" not in edata:
        edata["feat"] = edata.pop("edge_attr")
    if not any("weight" in data for _, _, data in graph.edges(data=True)):
        edata.pop("weight", None)
    ends = np.array([edge[:2] for edge in edges], np.int64).reshape(-1, 2)
    return Part(ends, [len(number)], ndata, edata, {key: [value] for key, value in graph.graph.items()})


def _attributes(rows: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
    """Each attribute as a tensor if every row has numbers of one shape, and else as a list, with None where absent."""
    found: dict[str, Any] = {}
    for key in dict.fromkeys(key for row in rows for key in row if isinstance(key, str)):
        values = [row.get(key) for row in rows]
        try:
            found[key] = torch.as_tensor(np.asarray(values))
        except (TypeError, ValueError):
            found[key] = values
    return found
