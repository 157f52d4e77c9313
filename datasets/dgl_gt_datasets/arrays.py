"""Turning raw arrays into a ``Dataset`` and its parts: edges, features, classes and splits."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dgl_gt import Dataset, DGLGraph, Split
from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Level, Metric, Task
from dgl_gt.data.labels import Labels
from dgl_gt.graph.merge import merge_edges
from dgl_gt.tasks.metrics import METRICS

HUGE_CELLS = 2**27


def check_rows(values: Any, rows: int, what: str) -> None:
    """Refuse an array that does not hold one row for each of ``rows`` nodes, edges or graphs."""
    if values.shape[0] != rows:
        raise ValueError(f"there are {values.shape[0]} rows for {rows} {what}")


def check_range(values: np.ndarray, low: int, high: int, what: str) -> None:
    """Refuse values that are not whole numbers from ``low`` to ``high``."""
    bad = (values < low) | (values > high)
    if values.dtype.kind == "f":
        bad |= values != np.rint(values)
    if bad.any():
        place = np.argwhere(bad)[0]
        raise ValueError(f"{what} must be from {low} to {high}, but row {place[0] + 1} has {values[tuple(place)]}")


def is_symmetric(graph: DGLGraph) -> bool:
    """Whether every edge is also stored the other way, with the same weight."""
    (u, v), weights = (end.numpy() for end in graph.edges()), graph.edata.get("weight")
    return is_mirrored(u, v, None if weights is None else weights.numpy())


def is_mirrored(u: np.ndarray, v: np.ndarray, weights: np.ndarray | None) -> bool:
    """``is_symmetric``, for the edges ``u -> v``."""
    if len(u) and not ((u == v[len(u) // 2]) & (v == u[len(u) // 2])).any():  # one edge settles most directed graphs
        return False
    return all(map(np.array_equal, merge_edges(u, v, weights), merge_edges(v, u, weights)))  # type: ignore[arg-type]


def symmetrised(
    u: np.ndarray, v: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each edge once in each direction, with the largest weight that its pair has in either."""
    return merge_edges(np.concatenate([u, v]), np.concatenate([v, u]), None if weights is None else np.tile(weights, 2))


def both_ways(edges: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Sources and targets that hold each of the ``[E, 2]`` edges exactly once in each direction."""
    check_range(edges, 0, nodes - 1, "node ids")
    return symmetrised(*edges.astype(np.int64, copy=False).T)[:2]


def text_keys(texts: Iterable[bytes]) -> np.ndarray:
    """The 8-byte BLAKE2b digest of each text as a little-endian int64. Saved models depend on it."""
    return np.frombuffer(b"".join([hashlib.blake2b(text, digest_size=8).digest() for text in texts]), "<i8")


def constant_features(nodes: int) -> Tensor:
    """The one feature of a graph that has none."""
    return torch.ones(nodes, 1)


def dense_features(values: Any, rows: int, unit: str = "node") -> Tensor:
    """A dense or SciPy sparse matrix as finite float32 ``[N, F]``. A sparse one is never dense in float64."""
    check_rows(values, rows, f"{unit}s")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    if scipy.sparse.issparse(values):
        values = values.tocsr().toarray()
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"features must be finite in float32, but {unit} {row} has {values[row, column]}")
    return torch.from_numpy(np.require(np.asarray(values), requirements=["C", "W"]))


def is_better_sparse(rows: int, width: int, entries: float) -> bool:
    """Whether a matrix with so many non-zero entries would be huge if dense, and far smaller as a COO tensor."""
    return rows * width > HUGE_CELLS and 10 * entries < rows * width


def sparse_features(values: Any) -> Tensor:
    """A SciPy sparse matrix as a finite float32 COO tensor."""
    with np.errstate(over="ignore"):
        matrix = scipy.sparse.csr_array(values).astype(np.float32)
    matrix.sum_duplicates()
    matrix = matrix.tocoo()
    if len(bad := np.flatnonzero(~np.isfinite(matrix.data))):
        raise ValueError(f"features must be finite in float32, but node {matrix.row[bad[0]]} has {matrix.data[bad[0]]}")
    places = torch.from_numpy(np.stack([matrix.row, matrix.col], dtype=np.int64))
    data = torch.from_numpy(matrix.data)
    return torch.sparse_coo_tensor(places, data, matrix.shape, is_coalesced=True, check_invariants=False)


def one_hot(codes: np.ndarray, widths: Sequence[int] | None = None) -> Tensor:
    """A block of indicators for each column of ``[N, C]``: for ``0..width - 1``, or else for its distinct values."""
    if widths is None:
        found = [np.unique(column, return_inverse=True) for column in codes.T]
        widths, codes = [len(values) for values, _ in found], np.stack([inverse for _, inverse in found], axis=1)
    for column, width in zip(codes.T, widths, strict=True):
        check_range(column, 0, width - 1, "category numbers")
    places = codes + np.cumsum([0, *widths[:-1]], dtype=np.int64)
    return torch.zeros(len(codes), sum(widths)).scatter_(1, torch.from_numpy(places), 1.0)


def checked_split(parts: Sequence[ArrayLike], rows: int) -> Split:
    """A split from its training, validation and test indices, which must be disjoint and below ``rows``."""
    arrays = [np.asarray(part).reshape(-1) for part in parts]
    for part in arrays:
        check_range(part, 0, rows - 1, "a split's indices")
    arrays = [part.astype(np.int64) for part in arrays]
    if (uses := np.bincount(np.concatenate(arrays), minlength=1)).max() > 1:
        raise ValueError(f"a split's parts must not overlap, but index {uses.argmax()} occurs {uses.max()} times")
    return Split(*map(torch.from_numpy, arrays))


def class_indices(indices: np.ndarray, names: Sequence[str] | None = None) -> Labels:
    """Labels that already are indices into ``names``, by default ``"0", "1", ...``. Negative or NaN: unlabelled."""
    indices = np.nan_to_num(indices.reshape(-1).astype(np.float64), nan=-1).clip(min=-1)
    check_range(indices, -1, max(len(indices), 2) - 1 if names is None else len(names) - 1, "class numbers")
    if names is None:
        names = [str(index) for index in range(max(int(indices.max(initial=0)) + 1, 2))]
    task: Task = "binary" if len(names) == 2 else "multiclass"
    return Labels(torch.from_numpy(indices.astype(np.int64)), task, len(names), tuple(names))


def dataset_of(
    labels: Labels,
    name: str,
    graph: DGLGraph,
    features: Tensor | None,
    *,
    level: Level = "node",
    metric: Metric | None = None,
    **fields: Any,
) -> Dataset:
    """The data set of these labels on ``graph``, with its other ``fields``. Without features it gets a constant."""
    metric = metric or METRICS[labels.task][0]
    check_choice(f"{labels.task} metric", metric, METRICS[labels.task])
    features = constant_features(graph.num_nodes()) if features is None else features
    fields |= {"task": labels.task, "num_classes": labels.num_classes, "class_names": labels.names}
    return Dataset(
        name=name, graph=graph, features=features, labels=labels.values, level=level, metric=metric, **fields
    )
