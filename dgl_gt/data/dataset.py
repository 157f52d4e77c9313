"""The one data type of every task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt._runtime.dgl_import import DGLGraph, dgl
from dgl_gt.graph.build import edge_subgraph, graph_sizes, induced_subgraph, original_ids, pair_codes, select_graphs

Level = Literal["node", "graph", "link"]
Task = Literal["binary", "multiclass", "multilabel", "regression"]
LinkMetric = Literal["mrr", "hits@10", "hits@100"]
Metric = Literal["accuracy", "balanced-accuracy", "macro-f1", "roc-auc", "average-precision", "rmse", "mae", LinkMetric]
_BY_NODE, _BY_EDGE = ("features", "node_types", "node_times"), ("edge_features", "edge_times")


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

    As in DGL, it is also a sequence of graphs: ``data[i]`` is ``(graph, label)``, with features in ``ndata["feat"]``
    and ``edata["feat"]``.

    Attributes:
        features: finite float32 ``[N, F]``; one constant column where the data has none. For one graph, a sparse COO
            tensor where the dense one would be huge. Only ``encode`` with ``streamed`` may put ``RowBlocks`` here.
        labels: a row a node, a graph or, for links, a stored edge.
            For ``binary`` and ``multiclass``: int64 ``[n]``, -1 where unlabelled.
            For ``multilabel`` and ``regression``: float32 ``[n, num_classes]``, NaN where missing.
        num_classes: the width of a model's output: the classes (2 for ``binary``), or the label columns.
        class_names: a name for each of those outputs, or empty.
        splits: the published splits, or the user's own, if any. Unless they are a tuple, using one downloads it.
        graph_keys: in a graph-level set whose graphs have ids, an int64 hash of each.
        benchmark: it was loaded by name, so its conventions decide the default split. Otherwise it is a user's own.
        edge_features: finite float32 ``[E, F]``, a row a stored edge, or None.
        node_types: with several kinds of node, each one's index into ``type_names``: int64 ``[N]``.
        node_times, edge_times: float64 ``[N]`` and ``[E]``, such as Unix seconds; NaN for what was always there. With
            either, the default split is by time.
        positive_class: of two classes, the one that average precision ranks: the second, unless the first has under a
            fifth of the labels. It is settled once, so that all parts of the data agree on it.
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
    edge_features: Tensor | None = None
    node_types: Tensor | None = None
    type_names: tuple[str, ...] = ()
    node_times: Tensor | None = None
    edge_times: Tensor | None = None
    positive_class: int | None = None

    def __post_init__(self) -> None:
        check_choice("level", self.level, get_args(Level))
        check_choice("task", self.task, get_args(Task))
        check_choice("metric", self.metric, get_args(Metric))
        nodes, edges = self.graph.num_nodes(), self.graph.num_edges()
        for name in (*_BY_NODE, *_BY_EDGE):
            count, unit = (nodes, "a node") if name in _BY_NODE else (edges, "a stored edge")
            ndim = 1 + name.endswith("features")
            if (x := getattr(self, name)) is not None and (x.ndim != ndim or len(x) != count):
                raise ValueError(f"{name} must be [{count}{', F' * (ndim - 1)}], a row {unit}, got {list(x.shape)}.")
        rows = {"node": nodes, "link": edges, "graph": len(self)}[self.level]
        shape = [rows] if self.has_classes else [rows, self.num_classes]
        if list(self.labels.shape) != shape:
            raise ValueError(
                f"{self.task} labels must be {shape}, a row a {self.level}, got {list(self.labels.shape)}."
            )
        if self.positive_class is None and self.task == "binary" and (count := int(self.labelled.sum())):
            object.__setattr__(self, "positive_class", int(5 * int((self.labels == 0).sum()) >= count))

    def __repr__(self) -> str:
        graphs = f"{len(self):,} graphs, " if len(self) > 1 else ""
        features = "" if self.featureless else f", {self.features.shape[1]:,} features"
        features += "" if self.edge_features is None else f", {self.edge_features.shape[1]:,} edge features"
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
        if self.edge_features is not None:
            graph.edata["feat"] = self.edge_features[graph.edata[dgl.EID]]
        return graph, self.labels[{"node": nodes, "link": graph.edata[dgl.EID], "graph": index}[self.level]]

    @property
    def has_classes(self) -> bool:
        """Whether each label is one class index."""
        return self.task in ("binary", "multiclass")

    @property
    def featureless(self) -> bool:
        """Whether its only feature is the constant one."""
        return self.features.shape[1] == 1 and bool((self.features.to_dense() == 1).all())

    @property
    def dated(self) -> bool:
        """Whether its nodes or edges have times."""
        return self.node_times is not None or self.edge_times is not None

    @property
    def labelled(self) -> Tensor:
        """Boolean ``[n]``: the rows of ``labels`` that hold at least one label."""
        return is_labelled(self.labels)

    def on_subgraph(self, graph: DGLGraph, nodes: Tensor, labels: Tensor | None = None) -> "Dataset":
        """The data on a part of its graph, which ``dgl_gt.graph.build`` has cut with these nodes."""
        edges = graph.edata[dgl.EID]
        cut = {
            name: x.index_select(0, (nodes if name in _BY_NODE else edges).to(x.device))
            for name in (*_BY_NODE, *_BY_EDGE)
            if (x := getattr(self, name)) is not None
        }
        if labels is None:
            labels = self.labels if self.level == "graph" else self.labels[nodes if self.level == "node" else edges]
        return replace(self, graph=graph, labels=labels, splits=(), **cut)

    def keep_nodes(self, nodes: Tensor) -> "Dataset":
        """The subgraph induced by ``nodes``, in ascending order. A graph-level set keeps all its graphs and labels."""
        nodes = torch.unique(nodes)
        return self.on_subgraph(induced_subgraph(self.graph, nodes), nodes)

    def keep_edges(self, edges: Tensor) -> "Dataset":
        """Of one graph, all nodes and these ascending stored edges."""
        return self.on_subgraph(*edge_subgraph(self.graph, edges, torch.arange(self.graph.num_nodes())))

    def take(self, rows: Tensor) -> "Dataset":
        """One part of a split: the graph induced by these nodes, these links, or these graphs in the order given."""
        if self.level != "graph":
            return self.keep_nodes(rows) if self.level == "node" else self.keep_edges(rows.unique())
        keys = None if self.graph_keys is None else self.graph_keys[rows]
        return replace(self.on_subgraph(*select_graphs(self.graph, rows), self.labels[rows]), graph_keys=keys)

    def for_links(self) -> "Dataset":
        """The same graph, for predicting its links. Each pair of distinct nodes is one row: its earliest edge."""
        if self.level == "graph":
            raise ValueError(f"links are predicted within one graph, but {self.name} is a set of graphs.")
        if self.level == "link":
            return self
        codes, (source, target) = pair_codes(self.graph, self.directed), self.graph.edges()
        times = () if self.edge_times is None else (self.edge_times.nan_to_num(-math.inf).numpy(),)
        order = torch.from_numpy(np.lexsort((*times, codes.numpy())))
        labels = torch.full_like(codes, -1)
        labels[order[codes[order].diff(prepend=torch.tensor([-1])) != 0]] = 1
        labels = labels.where(source != target, -1)
        task: dict[str, Any] = {"task": "binary", "num_classes": 2, "metric": "roc-auc", "class_names": ()}
        return replace(self, level="link", labels=labels, splits=(), **task)

    # As a ``Source``: its features are encoded already, and it comes from no table.

    notes: ClassVar[tuple[()]] = ()
    paths: ClassVar[tuple[()]] = ()

    @property
    def skeleton(self) -> "Dataset":
        return self

    @property
    def row_ids(self) -> np.ndarray:
        if self.level == "graph":
            return np.arange(len(self))
        return (
            self.graph.ndata["type_index"] if "type_index" in self.graph.ndata else original_ids(self.graph)
        ).numpy()

    @property
    def table_order(self) -> Tensor:
        if self.level == "node" and self.node_types is not None and self.labelled.any():
            return torch.isin(self.node_types, self.node_types[self.labelled]).nonzero()[:, 0]
        return torch.arange(len(self) if self.level == "graph" else self.graph.num_nodes())

    def fit(self, nodes: Tensor, edges: Tensor | None = None) -> None:
        return None

    def encode(self, encoding: object, *, labels: bool = True, streamed: bool = False) -> tuple["Dataset", list[str]]:
        return self, []

    def known_labels(self, encoding: object) -> list[list[object]]:
        labels = self.labels[self.table_order]
        if not self.has_classes:
            return [[None if math.isnan(label) else label for label in column] for column in labels.T.tolist()]
        names = [*(self.class_names or range(self.num_classes)), None]
        return [[names[label] for label in labels.tolist()]]

    def usable_labels(self, encoding: object) -> "Dataset":
        return self

    def in_memory(self) -> "Dataset":
        return self

    def feature_texts(self) -> Iterator[str]:
        return iter(())
