"""What a run needs of its data, which a ``Dataset`` and ``dgl_gt_datasets.Tables`` both have."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from dgl_gt.data.dataset import Dataset


class Source(Protocol):
    """Data whose features may still have to be encoded. ``Tables`` documents each member."""

    @property
    def skeleton(self) -> Dataset: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def paths(self) -> Sequence[Path]: ...
    @property
    def row_ids(self) -> Any: ...
    @property
    def table_order(self) -> Tensor: ...
    def fit(self, nodes: Tensor, edges: Tensor | None = None) -> Any: ...
    def encode(self, encoding: Any, *, labels: bool = True, streamed: bool = False) -> tuple[Dataset, list[str]]: ...
    def known_labels(self, encoding: Any) -> Sequence[Any]: ...
    def usable_labels(self, encoding: Any) -> Dataset: ...
    def for_links(self) -> "Source": ...
    def in_memory(self) -> "Source": ...
    def feature_texts(self) -> Iterator[str]: ...


def skeleton_of(data: Source) -> Dataset:
    """The graph and labels, without encoding any feature."""
    if not hasattr(data, "skeleton"):
        raise TypeError(
            f"data must come from load, from_graph or read_tables of dgl_gt_datasets, got {type(data).__name__}."
        )
    return data.skeleton


def for_task(data: Source, task: str | None) -> Source:
    """The data, once it is clear that it has something to train on: its labels, or for the task ``links`` its edges."""
    if task not in (None, "links", skeleton_of(data).task):
        raise ValueError(f"task may be 'links' here, got {task!r}. Give the labels' task where the data is read.")
    skeleton = (data := data.for_links() if task == "links" else data).skeleton
    if not skeleton.labelled.any():
        if skeleton.level == "link":
            raise ValueError(f"{skeleton.name} has no edge between two nodes to train on.")
        raise ValueError(
            f"{skeleton.name} has no labels to train on. For tables, name the label column, or use the task 'links'."
        )
    return data
