"""A user's own graph, or list of graphs, as a ``Dataset``."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dgl_gt import Dataset, DGLGraph, Split
from dgl_gt.data.dataset import Level, Metric, Task
from dgl_gt.graph.build import check_weights, edge_weights, graph_sizes, make_graph, node_keys, owners_of
from dgl_gt.graph.merge import merge_edges
from dgl_gt.tasks.metrics import default_metric
from dgl_gt_datasets.arrays import check_range, checked_split, dense_features, is_symmetric
from dgl_gt_datasets.labels import encode_labels, spellings

_MASKS = [
    re.compile(rf"({part})_?masks?", re.IGNORECASE) for part in ("train(ing)?", "val(id(ation)?)?|dev", "test(ing)?")
]


@dataclass(frozen=True, eq=False)
class _Part:
    """What one given graph holds."""

    edges: np.ndarray  # [E, 2]
    sizes: np.ndarray  # [B]: a DGL batch has several
    weights: np.ndarray | None = None
    keys: np.ndarray | None = None


def from_graph(
    graph: Any,
    labels: Any = None,
    features: Any = None,
    *,
    task: Task | None = None,
    metric: Metric | None = None,
    class_names: Sequence[str] = (),
    unlabelled: Any = (),
    as_class: Any = (),
    directed: bool | None = None,
    level: Level | None = None,
    num_nodes: int | None = None,
    name: str = "custom",
) -> Dataset:
    """Wrap a graph and its labels. What is passed in is left unchanged.

    Args:
        graph: a ``DGLGraph``; a SciPy sparse matrix, whose entry ``[u, v]`` weighs the edge ``u -> v``; an edge array
            ``[E, 2]`` or ``[2, E]``; a tuple ``(sources, targets)``; or a list of these, for a graph-level task.
        labels: a row a node or a row a graph, by default ``ndata["label"]``. See ``labels.encode_labels``.
        features: dense or sparse ``[N, F]``, or a list with one matrix a graph. By default ``ndata["feat"]``, or else
            one constant feature.
        task: needed only where the labels leave it open.
        unlabelled, as_class: label values that mean "no label", and those that are classes though they may seem not.
        directed: by default, true unless every edge is also stored the other way with the same weight. False stores
            each pair both ways, with the larger of its weights.
        level: by default ``"graph"`` for a list or a DGL batch, and otherwise ``"node"``.
        num_nodes: of an edge array. By default the row count of the features or labels.

    ``ndata["train_mask"]``, ``"val_mask"`` and ``"test_mask"``, or those that exist, become the data's own split.
    """
    is_list = _is_list_of_graphs(graph)
    graphs = list(graph) if is_list else [graph]
    level = level or ("graph" if is_list or (isinstance(graph, DGLGraph) and _is_batch(graph)) else "node")
    if labels is None and level == "node" and (stored := _node_data(graphs, "label")) is not None:
        labels = np.concatenate(stored)
    if labels is None:
        raise ValueError(f'labels are missing. Pass labels, a row a {level}; node labels may be in ndata["label"].')
    encoded = encode_labels(_on_host(labels), task, tuple(class_names), spellings(unlabelled), spellings(as_class))

    matrices = _feature_matrices(graphs, features, is_list)
    known_sizes: list[int | None] = [num_nodes] * len(graphs)
    if num_nodes is None and len(matrices) == len(graphs):
        known_sizes = [matrix.shape[0] for matrix in matrices]
    elif num_nodes is None and level == "node" and not is_list:
        known_sizes = [len(encoded.values)]
    parts = [_part(member, size) for member, size in zip(graphs, known_sizes, strict=True)]
    joined = _join(parts, add_reverses=directed is False)

    x = None
    if matrices:
        rows = [int(part.sizes.sum()) for part in parts] if len(matrices) > 1 else [joined.num_nodes()]
        x = _join_features(matrices, rows)
    directed = not is_symmetric(joined) if directed is None else directed
    metric = metric or default_metric(encoded.task, encoded.values)
    data = encoded.dataset(name, joined, x, directed=directed, level=level, metric=metric)
    return replace(data, splits=_mask_splits(graphs, data))


def _is_batch(graph: DGLGraph) -> bool:
    return graph.is_homogeneous and len(graph_sizes(graph)) > 1


def _on_host(values: Any) -> Any:
    """A tensor as an array; anything else as it is."""
    if not isinstance(values, Tensor):
        return values
    dense = values.detach().cpu().to_dense()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()


def _is_list_of_graphs(graph: Any) -> bool:
    if not isinstance(graph, list | tuple) or not graph:
        return False
    first = graph[0]
    return isinstance(first, DGLGraph) or scipy.sparse.issparse(first) or np.ndim(_on_host(first)) == 2


def _node_data(graphs: list[Any], key: str) -> list[np.ndarray] | None:
    """``ndata[key]`` of every graph, or None if none has it."""
    found = [_on_host(g.ndata[key]) for g in graphs if isinstance(g, DGLGraph) and g.is_homogeneous and key in g.ndata]
    if found and len(found) < len(graphs):
        raise ValueError(f'only {len(found)} of the {len(graphs)} graphs have ndata["{key}"]. Give it to all or none.')
    return found or None


def _feature_matrices(graphs: list[Any], features: Any, is_list: bool) -> list[Any]:
    """No matrix, one for all nodes, or one a graph."""
    if features is None:
        given = _node_data(graphs, "feat") or []
    elif is_list and isinstance(features, list | tuple) and len(features) == len(graphs):
        given = list(features)
    else:
        given = [features]
    matrices = [each if scipy.sparse.issparse(each) else np.asarray(_on_host(each)) for each in given]
    for matrix in matrices:
        if matrix.ndim not in (1, 2):
            raise ValueError(f"features must be [N, F] or [N], got {list(matrix.shape)}. Flatten each node's values.")
    return [matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix for matrix in matrices]


def _join_features(matrices: list[Any], rows: list[int]) -> Tensor:
    if len(widths := {matrix.shape[1] for matrix in matrices}) > 1:
        raise ValueError(f"every graph's features must have one width, got {sorted(widths)}.")
    try:
        blocks = [dense_features(matrix, count) for matrix, count in zip(matrices, rows, strict=True)]
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"cannot use the features: {error}. Pass finite numbers, a row a node; read_tables encodes text and gaps."
        ) from error
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)


def _part(graph: Any, num_nodes: int | None) -> _Part:
    if isinstance(graph, DGLGraph):
        if not graph.is_homogeneous:
            raise ValueError(
                f"the graph has the node types {graph.ntypes} and edge types {graph.etypes}, but only one of each is "
                "supported. Pick one relation, or merge them with dgl.to_homogeneous."
            )
        edges = torch.stack(graph.edges(), dim=1).long().cpu().numpy()
        keys = node_keys(graph).numpy() if "key" in graph.ndata else None
        return _Part(edges, graph_sizes(graph).numpy(), _on_host(edge_weights(graph)), keys)
    if scipy.sparse.issparse(graph):
        if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
            raise ValueError(f"an adjacency matrix must be square, got {list(graph.shape)}.")
        source, target, values = scipy.sparse.find(graph)
        edges = np.stack([source, target], axis=1).astype(np.int64)
        return _Part(edges, np.array(graph.shape[:1]), None if (values == 1).all() else values)
    edges = _edge_array(graph)
    nodes = int(np.nan_to_num(edges.max(initial=0))) + 1 if num_nodes is None else num_nodes
    check_range(edges, 0, nodes - 1, f"with {nodes} nodes, the edges' node ids")
    return _Part(edges.astype(np.int64), np.array([nodes]))


def _edge_array(graph: Any) -> np.ndarray:
    """``[E, 2]``."""
    is_pair = isinstance(graph, tuple) and len(graph) == 2
    edges = np.asarray([_on_host(end) for end in graph] if is_pair else _on_host(graph))
    if edges.size == 0:
        return np.empty((0, 2), dtype=np.int64)
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iuf":
        raise ValueError(
            f"a graph must be a DGLGraph, a SciPy sparse matrix or node numbers [E, 2] or [2, E], got a "
            f"{type(graph).__name__} of {edges.dtype} {list(edges.shape)}. Wrap a dense adjacency matrix in "
            "scipy.sparse.csr_array; read_tables takes named nodes."
        )
    if edges.shape == (2, 2) and not is_pair and edges[0, 1] != edges[1, 0]:
        raise ValueError(f"{edges.tolist()} may hold an edge a row or an edge a column. Pass (sources, targets).")
    return edges.T if is_pair or edges.shape[1] != 2 else edges


def _join(parts: list[_Part], add_reverses: bool) -> DGLGraph:
    sizes = np.concatenate([part.sizes for part in parts])
    starts, nodes = np.cumsum([0, *(part.sizes.sum() for part in parts[:-1])]), int(sizes.sum())
    if nodes == 0:
        raise ValueError("the graph has no node.")
    edges = np.concatenate([part.edges + start for part, start in zip(parts, starts, strict=True)])
    weights = keys = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([np.ones(len(p.edges)) if p.weights is None else p.weights for p in parts])
    if any(part.keys is not None for part in parts):
        keys = np.concatenate([np.arange(p.sizes.sum()) if p.keys is None else p.keys for p in parts])
    source, target = edges.T
    if add_reverses:
        if weights is not None:
            check_weights(torch.as_tensor(weights))  # before the larger of two hides a bad one
        both = np.concatenate([source, target]), np.concatenate([target, source])
        source, target, weights = merge_edges(*both, None if weights is None else np.tile(weights, 2))
    return make_graph(source, target, nodes, sizes=sizes if len(sizes) > 1 else None, weights=weights, keys=keys)


def _mask_splits(graphs: list[Any], data: Dataset) -> tuple[Split, ...]:
    """A split for each column of the masks. Labelled rows in no mask train if that mask is absent, or else test."""
    keys = {key for graph in graphs if isinstance(graph, DGLGraph) for key in graph.ndata}
    masks: dict[int, np.ndarray] = {}
    for part, pattern in enumerate(_MASKS):
        if len(found := sorted(filter(pattern.fullmatch, keys))) > 1:
            raise ValueError(f"ndata has both {found[0]!r} and {found[1]!r}. Keep the one that holds your split.")
        if found:
            masks[part] = _mask_rows(np.concatenate(_node_data(graphs, found[0]) or []), found[0], data)
    if not masks:
        return ()
    if len(widths := {mask.shape[1] for mask in masks.values()} - {1}) > 1:
        raise ValueError(f"the masks must have a column a split, or one for all, got {sorted(widths)} columns.")
    rest = data.labelled.numpy()[:, None] & ~functools.reduce(np.logical_or, masks.values())
    masks.setdefault(2 if 0 in masks else 0, rest)
    parts = [np.broadcast_to(masks.get(part, False), rest.shape).T for part in range(3)]
    return tuple(checked_split(list(map(np.flatnonzero, columns)), len(rest)) for columns in zip(*parts, strict=True))


def _mask_rows(mask: np.ndarray, key: str, data: Dataset) -> np.ndarray:
    """A mask of nodes as boolean ``[rows of labels, splits]``."""
    check_range(mask, 0, 1, f'the values of ndata["{key}"]')
    mask = mask.reshape(len(mask), -1).astype(bool)
    if data.level == "node":
        return mask
    owners = owners_of(graph_sizes(data.graph)).numpy()
    rows = np.zeros((len(data.labels), mask.shape[1]), bool)
    rows[owners] = mask
    if (rows[owners] != mask).any():
        raise ValueError(
            f'ndata["{key}"] differs within a graph, but the labels belong to whole graphs. Remove the mask, or pass '
            'level="node" with a label a node.'
        )
    return rows
