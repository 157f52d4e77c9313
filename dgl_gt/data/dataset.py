"""The one data type of both node-level and graph-level tasks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.build import graph_sizes, induced_subgraph, original_ids, select_graphs

Level = Literal["node", "graph"]
Task = Literal["binary", "multiclass", "multilabel", "regression"]
Metric = Literal["accuracy", "balanced-accuracy", "macro-f1", "roc-auc", "average-precision", "rmse", "mae"]


def is_labelled(labels: Tensor) -> Tensor:
    """Boolean ``[n]``, for labels in the form that a ``Dataset`` holds."""
    return ~labels.isnan().all(1) if labels.is_floating_point() else labels >= 0


def only_rows(labels: Tensor, rows: Tensor) -> Tensor:
    """Such labels, with all but these rows unlabelled."""
    kept = torch.full_like(labels, torch.nan if labels.is_floating_point() else -1)
    kept[rows] = labels[rows]
    return kept


@dataclass(frozen=True, eq=False)
class Split:
    """Disjoint int64 indices of nodes, or of graphs in a graph-level set. Boolean masks are converted."""

    train: Tensor
    val: Tensor
    test: Tensor

    def __post_init__(self) -> None:
        for name in ("train", "val", "test"):
            part = torch.as_tensor(getattr(self, name)).cpu()
            if part.ndim != 1 or (part.is_floating_point() and len(part)):
                raise ValueError(
                    f"a split's {name} must be flat indices or a mask, got {part.dtype} {list(part.shape)}."
                )
            object.__setattr__(self, name, part.nonzero()[:, 0] if part.dtype == torch.bool else part.long())


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A graph, or the DGL batch of many, with features and labels.

    As in DGL, it is also a sequence of graphs: ``data[i]`` is ``(graph, label)``, with features in ``ndata["feat"]``.

    Attributes:
        features: finite float32 ``[N, F]``; one constant column where the data has none. For one
            graph, a sparse COO tensor where the dense one would be huge.
        labels: a row a node, or a row a graph. For ``binary`` and ``multiclass``: int64 ``[n]``, -1 where unlabelled.
            For ``multilabel`` and ``regression``: float32 ``[n, num_classes]``, NaN where missing.
        num_classes: the width of a model's output: the classes (2 for ``binary``), or the label columns.
        class_names: a name for each of those outputs, or empty.
        splits: the published splits, or the user's own, if any. Unless they are a tuple, using one downloads it.
        graph_keys: in a graph-level set whose graphs have ids, an int64 hash of each.
        benchmark: it was loaded by name, so its conventions decide the default split. Otherwise it is a user's own.
    """

    name: str
    graph: DGLGraph
    features: Tensor
    labels: Tensor
    level: Level
    task: Task
    num_classes: int
    metric: Metric
    directed: bool
    class_names: tuple[str, ...] = ()
    citation: str = ""
    splits: Sequence[Split] = ()
    benchmark: bool = False
    graph_keys: Tensor | None = None

    def __post_init__(self) -> None:
        check_choice("level", self.level, get_args(Level))
        check_choice("task", self.task, get_args(Task))
        check_choice("metric", self.metric, get_args(Metric))
        nodes = self.graph.num_nodes()
        if self.features.ndim != 2 or len(self.features) != nodes:
            raise ValueError(f"features must be [{nodes}, F], a row a node, got {list(self.features.shape)}.")
        rows = nodes if self.level == "node" else len(graph_sizes(self.graph))
        shape = [rows] if self.has_classes else [rows, self.num_classes]
        if list(self.labels.shape) != shape:
            raise ValueError(
                f"{self.task} labels must be {shape}, a row a {self.level}, got {list(self.labels.shape)}."
            )

    def __repr__(self) -> str:
        graphs = f"{len(self):,} graphs, " if len(self) > 1 else ""
        features = "" if self.featureless else f", {self.features.shape[1]:,} features"
        return (
            f"Dataset {self.name!r}: {graphs}{self.graph.num_nodes():,} nodes, {self.graph.num_edges():,} "
            f"{'directed' if self.directed else 'undirected'} edges{features}\n"
            f"  {self.task} with {self.num_classes:,} outputs, by {self.metric}; "
            f"{int(self.labelled.sum()):,} of {len(self.labels):,} {self.level}s labelled"
        )

    def __len__(self) -> int:
        return len(graph_sizes(self.graph))

    def __getitem__(self, index: int) -> tuple[DGLGraph, Tensor]:
        index = range(len(self))[index]
        graph, nodes = select_graphs(self.graph, torch.tensor([index]))
        graph.ndata["feat"] = self.features.index_select(0, nodes)
        return graph, self.labels[nodes if self.level == "node" else index]

    @property
    def has_classes(self) -> bool:
        """Whether each label is one class index."""
        return self.task in ("binary", "multiclass")

    @property
    def featureless(self) -> bool:
        """Whether its only feature is the constant one."""
        return self.features.shape[1] == 1 and bool((self.features == 1).all())

    @property
    def labelled(self) -> Tensor:
        """Boolean ``[n]``: the rows of ``labels`` that hold at least one label."""
        return is_labelled(self.labels)

    def keep_nodes(self, nodes: Tensor) -> "Dataset":
        """The subgraph induced by ``nodes``, in ascending order. A graph-level set keeps all its graphs and labels."""
        nodes = torch.unique(nodes)
        labels = self.labels[nodes] if self.level == "node" else self.labels
        graph = induced_subgraph(self.graph, nodes)
        return replace(self, graph=graph, features=self.features.index_select(0, nodes), labels=labels, splits=())

    def take(self, rows: Tensor) -> "Dataset":
        """One part of a split: the graph induced by these nodes, or these graphs in the order given."""
        if self.level == "node":
            return self.keep_nodes(rows)
        graph, nodes = select_graphs(self.graph, rows)
        keys = None if self.graph_keys is None else self.graph_keys[rows]
        features, labels = self.features.index_select(0, nodes), self.labels[rows]
        return replace(self, graph=graph, features=features, labels=labels, splits=(), graph_keys=keys)

    # As a ``Source``: its features are encoded already, and it comes from no table.

    notes: ClassVar[tuple[()]] = ()
    paths: ClassVar[tuple[()]] = ()

    @property
    def skeleton(self) -> "Dataset":
        return self

    @property
    def row_ids(self) -> np.ndarray:
        return (original_ids(self.graph) if self.level == "node" else self.table_order).numpy()

    @property
    def table_order(self) -> Tensor:
        return torch.arange(len(self.labels))

    def fit(self, nodes: Tensor) -> None:
        return None

    def encode(self, encoding: object, *, labels: bool = True) -> tuple["Dataset", list[str]]:
        return self, []

    def known_labels(self, encoding: object) -> list[list[object]]:
        if not self.has_classes:
            return [[None if math.isnan(label) else label for label in column] for column in self.labels.T.tolist()]
        names = [*(self.class_names or range(self.num_classes)), None]
        return [[names[label] for label in self.labels.tolist()]]

    def usable_labels(self, encoding: object) -> "Dataset":
        return self

    def in_memory(self) -> "Dataset":
        return self

    def feature_texts(self) -> Iterator[str]:
        return iter(())
