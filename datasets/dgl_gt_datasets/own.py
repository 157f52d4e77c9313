"""A user's own graph, or list of graphs, as a ``Dataset``."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dgl_gt import Dataset, DGLGraph, Split, dgl
from dgl_gt.data.dataset import Level, Metric, Task
from dgl_gt.data.labels import LabelColumn, Labels, classes_of, columns_of, encode_labels, spellings
from dgl_gt.graph.build import graph_sizes, owners_of
from dgl_gt.tasks.metrics import default_metric
from dgl_gt_datasets.arrays import check_range, checked_split, dataset_of, is_symmetric
from dgl_gt_datasets.attributes import (
    attach_edge_features,
    attach_times,
    attribute_names,
    matrices_of,
    node_features,
    stored_key,
    take,
)
from dgl_gt_datasets.foreign import foreign_part, is_instance
from dgl_gt_datasets.hetero import is_heterogeneous, typed_part
from dgl_gt_datasets.parts import FEATURES, TIMES, TYPES, Part, join, on_host, part_of

_MASKS = [re.compile(rf"(?i)({part})_?masks?") for part in ("train(ing)?", "val(id(ation)?)?|dev", "test(ing)?")]


def from_graph(
    graph: Any,
    labels: Any = None,
    features: Any = None,
    *,
    edge_features: Any = None,
    node_times: Any = None,
    edge_times: Any = None,
    task: Task | Literal["links"] | None = None,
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
        graph: a ``DGLGraph``; PyG's ``Data`` or ``Batch``; a networkx graph; a SciPy sparse matrix, whose entry
            ``[u, v]`` weighs the edge ``u -> v``; an edge array ``[E, 2]`` or ``[2, E]``; a tuple
            ``(sources, targets)``; or a list of these or a PyG data set. Or one DGL heterograph or PyG ``HeteroData``,
            whose labels, features and times are attributes' names or dicts by type.
        labels: a row a node or a row a graph, or the name of such an attribute: by default ``label``, or PyG's ``y``.
            None, NaN and ``""`` are unlabelled.
        features: dense or sparse ``[N, F]``, a list with one matrix a graph, or the names of node attributes. By
            default ``feat`` or PyG's ``x``, or else one constant feature. False leaves out the edges' too.
        edge_features: likewise, with a row a given edge. By default ``feat`` or PyG's ``edge_attr``, or else none.
        node_times, edge_times: numbers or dates, or an attribute's name. With either, the default split is by time.
        task: needed only where the labels leave it open. ``"links"`` predicts edges, and needs no labels.
        class_names: the classes in order, which numbers then index, or a name for each label column.
        unlabelled, as_class: label values that mean "no label", and those that are classes though they may seem not.
        directed: by default, true unless every edge is also stored the other way with the same weight. False stores
            each pair both ways, with the larger of its weights.
        level: by default that of the label attribute, or else ``"graph"`` for a list or a batch.
        num_nodes: of an edge array. By default the row count of the features or labels.

    ``ndata["train_mask"]``, ``"val_mask"`` and ``"test_mask"``, or those that exist, become the data's own split.
    Other ``ndata`` and ``edata`` stay on the graph for a model of your own, but the labels and masks do not.
    """
    if is_instance(graph, "torch_geometric.data", "Dataset"):
        graph = graph[0] if len(graph) == 1 else list(graph)
    is_list = _is_list_of_graphs(graph)
    graphs, labels = list(graph) if is_list else [graph], on_host(labels)
    edge_features = False if features is False and edge_features is None else edge_features
    if any(map(is_heterogeneous, graphs)):
        if is_list:
            raise ValueError("a list of graphs with several types is not supported. Merge each with to_homogeneous.")
        of_nodes = {"label": labels, "feat": features, TIMES: node_times}
        parts, matrices = [typed_part(graph, of_nodes, {"feat": edge_features, TIMES: edge_times})], []
        labels, features, edge_features = None, *(False if x is False else None for x in (features, edge_features))
        node_times, edge_times = (None if each is None else TIMES for each in (node_times, edge_times))
    else:
        matrices = [] if attribute_names(features) else matrices_of(features, len(graphs) if is_list else None)
        known_sizes: list[int | None] = [num_nodes] * len(graphs)
        if num_nodes is None and len(matrices) == len(graphs):
            known_sizes = [matrix.shape[0] for matrix in matrices]
        elif num_nodes is None and level != "graph" and not is_list and np.ndim(labels):
            known_sizes = [len(labels)]
        parts = [foreign_part(each) or part_of(each, size) for each, size in zip(graphs, known_sizes, strict=True)]

    usual: Level = "graph" if is_list or len(parts[0].sizes) > 1 else "node"
    if task == "links":
        if isinstance(labels, str):
            take(parts, labels)
        rows = sum(len(part.sizes) if usual == "graph" else part.sizes[0] for part in parts)
        encoded, level = Labels(torch.full((rows,), -1), "binary", 2), usual
    else:
        if labels is None or isinstance(labels, str):
            labels, level = _stored_labels(parts, labels or "label", level, usual)
        columns = [column.without(unlabelled) for column in columns_of(labels)]
        encoded = _encode(columns, task, tuple(class_names), spellings(as_class))
    x = node_features(parts, features, matrices)
    attach_edge_features(parts, edge_features, len(graphs) if is_list else None)
    attach_times(parts, node_times, "node")
    attach_times(parts, edge_times, "edge")
    keys = {key for part in parts for key in part.ndata if any(pattern.fullmatch(key) for pattern in _MASKS)}
    masks = {key: np.nan_to_num(np.concatenate(take(parts, key)).astype(np.float32)) for key in sorted(keys)}

    joined = join(parts, add_reverses=directed is False)
    fields = {
        **{"edge_features": joined.edata.pop(FEATURES, None), "edge_times": joined.edata.pop(TIMES, None)},
        **{"node_times": joined.ndata.pop(TIMES, None), "node_types": joined.ndata.pop(TYPES, None)},
        "type_names": parts[0].type_names,
    }
    for key, values in list(joined.ndata.items()):
        if key in ("label", "labels", dgl.NID) or (key not in ("key", "type_index") and _is_copy(values, labels)):
            del joined.ndata[key]
    directed = not is_symmetric(joined) if directed is None else directed
    chosen = metric or ("roc-auc" if task == "links" else default_metric(encoded.task, encoded.values))
    data = dataset_of(encoded, name, joined, x, directed=directed, level=level or usual, metric=chosen, **fields)
    if task == "links":
        return replace(data.for_links(), metric=chosen)
    return replace(data, splits=_mask_splits(masks, data))


def _stored_labels(parts: list[Part], name: str, level: Level | None, usual: Level) -> tuple[Any, Level]:
    """The labels in an attribute, and whether they are those of the nodes or of whole graphs."""
    of_nodes = all(stored_key(part, name) in part.ndata for part in parts)
    of_graphs = all(stored_key(part, name) in part.gdata for part in parts)
    if of_graphs and level != "node" and not (of_nodes and usual == "node"):
        found, level = [on_host(part.gdata[stored_key(part, name)]) for part in parts], "graph"
    elif of_nodes and level != "graph":
        found, level = take(parts, name), "node"
    else:
        raise ValueError(
            f"labels are missing: not every graph has the attribute {name!r} with a row a {level or usual}. Pass "
            f"labels, or one of the attributes {sorted(map(str, {*parts[0].ndata, *parts[0].gdata}))}."
        )
    is_numeric = all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in found)
    return np.concatenate(found) if is_numeric else [on_host(row) for each in found for row in each], level


def _encode(columns: list[LabelColumn], task: Task | None, names: tuple[str, ...], as_class: list[str]) -> Labels:
    if names and len(columns) == 1 and task in (None, "binary", "multiclass"):
        is_text = columns[0].values.dtype.kind == "U"
        labels = classes_of(columns[0], names if is_text else spellings(range(len(names))))
        if task == "binary" and len(names) != 2:
            raise ValueError(f"binary labels need two classes, got {len(names)}. Pass task='multiclass'.")
    else:
        labels = encode_labels(columns, task, as_class)
    if names and len(names) != labels.num_classes:
        raise ValueError(f"there are {len(names)} class names for {labels.num_classes} label columns.")
    return replace(labels, names=names or labels.names)


def _is_copy(values: Tensor, labels: Any) -> bool:
    """Whether node data holds the labels, as when they were passed as ``graph.ndata["year"]``."""
    given = np.asarray(labels).ravel()
    return given.dtype.kind in "biuf" and np.array_equal(on_host(values).ravel(), given, equal_nan=True)


def _is_list_of_graphs(graph: Any) -> bool:
    if not isinstance(graph, list | tuple) or not graph:
        return False
    first = graph[0]
    is_object = isinstance(first, DGLGraph) or scipy.sparse.issparse(first) or is_heterogeneous(first)
    is_object = is_object or foreign_part(first) is not None
    return is_object or np.ndim(on_host(first)) == 2


def _mask_splits(given: dict[str, np.ndarray], data: Dataset) -> tuple[Split, ...]:
    """A split for each column of the masks. Labelled rows in no mask train if that mask is absent, or else test."""
    masks: dict[int, np.ndarray] = {}
    for part, pattern in enumerate(_MASKS):
        if len(found := list(filter(pattern.fullmatch, given))) > 1:
            raise ValueError(f"ndata has both {found[0]!r} and {found[1]!r}. Keep the one that holds your split.")
        if found:
            masks[part] = _mask_rows(given[found[0]], found[0], data)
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
