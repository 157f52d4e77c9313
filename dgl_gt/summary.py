"""The figures that describe a data set, as plain JSON values."""

from typing import Any

import numpy as np

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.dataset import Dataset
from dgl_gt.graph.edges import Flow
from dgl_gt.graph.structure import Structure, structure_of
from dgl_gt.tasks import task_of


def degree_summary(graph: DGLGraph) -> dict[str, Any]:
    """``nodes``, ``edges``, ``mean_degree`` (edges a node) and ``isolated_share`` (nodes with no edge either way).

    Edges are the distinct ordered pairs without loops, so one that is stored both ways counts twice.
    """
    adjacency = structure_of(graph).adjacency("in")
    nodes, edges = adjacency.num_rows, adjacency.num_pairs
    isolated = adjacency.degrees.numpy() == 0
    isolated[adjacency.indices.numpy()] = False
    return {
        "nodes": nodes,
        "edges": edges,
        "mean_degree": edges / max(nodes, 1),
        "isolated_share": int(isolated.sum()) / max(nodes, 1),
    }


def summarize(data: Dataset) -> dict[str, Any]:
    """What ``dgl-gt info`` shows. A figure that does not apply to the set is None.

    Beside :func:`degree_summary` and the set's own attributes:

    - ``median_degree``, ``max_degree``: of the count of a node's neighbours in either direction.
    - ``two_hop_pairs``: the pairs that 2-hop sparse attention scores, each edge read both ways.
      ``two_hop_pairs_directed``: the same along the edges of a directed set.
    - ``class_counts``: the rows of each class, or the positive rows of each label column.
    - ``homophily``: the share of the edges between labelled nodes that stay within a class.
      ``adjusted_homophily``: the same, rescaled so that 0 is what random edges give and 1 is the most.
    """
    structure = structure_of(data.graph)
    degrees = structure.adjacency("undirected").degrees.numpy()
    observed, adjusted = homophily(data)
    return {
        "name": data.name,
        "level": data.level,
        "task": task_of(data).name,
        "metric": data.metric,
        "directed": data.directed,
        "graphs": len(structure.sizes),
        **degree_summary(data.graph),
        "median_degree": float(np.median(degrees)) if len(degrees) else 0.0,
        "max_degree": int(degrees.max(initial=0)),
        "two_hop_pairs": _two_hop_pairs(structure, "undirected"),
        "two_hop_pairs_directed": _two_hop_pairs(structure, "in") if data.directed else None,
        "features": data.features.shape[1],
        "edge_features": None if data.edge_features is None else data.edge_features.shape[1],
        "node_types": ", ".join(data.type_names) or None,
        "num_classes": data.num_classes,
        "labelled": int(data.labelled.sum()),
        "class_counts": class_counts(data),
        "homophily": observed,
        "adjusted_homophily": adjusted,
        "published_splits": len(data.splits) if isinstance(data.splits, tuple) else "not downloaded",
        "citation": data.citation,
    }


def _two_hop_pairs(structure: Structure, flow: Flow) -> int:
    return int(structure.neighborhood_sizes(flow, 2).sum()) if structure.num_nodes else 0


def class_counts(data: Dataset) -> dict[str, int] | None:
    """The rows of each class, or the positive rows of each label column."""
    if data.task == "regression" or data.level == "link":
        return None
    labels = data.labels
    counts = labels[labels >= 0].bincount(minlength=data.num_classes) if data.has_classes else (labels == 1).sum(0)
    names = data.class_names if len(set(data.class_names)) == data.num_classes else range(data.num_classes)
    return dict(zip(map(str, names), counts.tolist(), strict=True))


def homophily(data: Dataset) -> tuple[float | None, float | None]:
    """Edge homophily and its adjusted form, or None without edges between nodes that have a class."""
    if not (task_of(data).labels_nodes and data.has_classes):
        return None, None
    labels = data.labels.cpu()
    first, second = (labels[end].numpy() for end in structure_of(data.graph).adjacency("undirected").edges())
    labelled = (first >= 0) & (second >= 0)
    if not labelled.any():
        return None, None
    observed = float((first == second)[labelled].mean())
    by_chance = float(np.square(np.bincount(first[labelled]) / labelled.sum()).sum())
    return observed, (observed - by_chance) / (1 - by_chance) if by_chance < 1 else None
