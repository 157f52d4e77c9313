"""The features and times of a user's graphs: given as arrays, or named as attributes."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dgl_gt_datasets.arrays import dense_features, is_better_sparse, sparse_features
from dgl_gt_datasets.foreign import PYG_NAMES
from dgl_gt_datasets.parts import FEATURES, TIMES, Part, on_host


def attribute_names(given: Any) -> list[str]:
    """The names that ``given`` holds, or none if it holds values."""
    names = [given] if isinstance(given, str) else given
    return list(names) if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names) else []


def stored_key(part: Part, name: str) -> str:
    """An attribute's name in a part, where those of PyG have DGL's names."""
    return name if name in part.ndata or name in part.edata or name in part.gdata else PYG_NAMES.get(name, name)


def take(parts: list[Part], name: str, unit: str = "node") -> list[Any]:
    """A node or edge attribute of every graph, which then loses it."""
    rows = [(part.ndata if unit == "node" else part.edata, stored_key(part, name)) for part in parts]
    if lacking := [data for data, key in rows if key not in data]:
        raise ValueError(
            f"{len(lacking)} of the {len(parts)} graphs lack the {unit} attribute {name!r}; the first has "
            f"{sorted(lacking[0])}. For columns of text, use read_tables."
        )
    return [on_host(data[key] if (unit, key) == ("edge", "weight") else data.pop(key)) for data, key in rows]


def matrices_of(features: Any, graphs: int | None) -> list[Any]:
    """No matrix, one for all rows, or one for each of a list's ``graphs``."""
    is_each = isinstance(features, list | tuple) and len(features) == graphs
    given = [] if features is None or features is False else features if is_each else [features]
    matrices = [each if scipy.sparse.issparse(each) else np.asarray(on_host(each)) for each in map(_as_scipy, given)]
    for matrix in matrices:
        if matrix.ndim not in (1, 2):
            raise ValueError(f"features must be [N, F] or [N], got {list(matrix.shape)}. Flatten each row's values.")
    return [matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix for matrix in matrices]


def _as_scipy(values: Any) -> Any:
    """A sparse tensor as SciPy's, so that it is never made dense unasked."""
    if not isinstance(values, Tensor) or values.layout == torch.strided or values.ndim != 2:
        return values
    matrix = values.detach().cpu().to_sparse_coo().coalesce()
    return scipy.sparse.coo_array((matrix.values().float().numpy(), matrix.indices().numpy()), tuple(matrix.shape))


def _stored(parts: list[Part], names: list[str], unit: str) -> list[Any]:
    blocks = [matrices_of(take(parts, name, unit), len(parts)) for name in names]
    return [each[0] if len(each) == 1 else np.hstack(each) for each in zip(*blocks, strict=True)]


def _joined(matrices: list[Any], rows: list[int], unit: str, may_be_sparse: bool = False) -> Tensor:
    if len(widths := {matrix.shape[1] for matrix in matrices}) > 1:
        raise ValueError(f"every graph's {unit} features must have one width, got {sorted(widths)}.")
    rows, first = rows if len(matrices) > 1 else [sum(rows)], matrices[0]
    may_be_sparse = may_be_sparse and scipy.sparse.issparse(first) and first.shape[0] == rows[0]
    try:
        if may_be_sparse and is_better_sparse(rows[0], first.shape[1], first.nnz):
            return sparse_features(first)
        blocks = [dense_features(matrix, count, unit) for matrix, count in zip(matrices, rows, strict=True)]
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"cannot use the {'edge ' * (unit == 'edge')}features: {error}. Pass finite numbers, a row for each "
            f"{unit}, or False for none; read_tables encodes text and gaps."
        ) from error
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)


def node_features(parts: list[Part], given: Any, matrices: list[Any]) -> Tensor | None:
    """The features of all nodes: ``matrices``, the attributes that ``given`` names, or ``feat``."""
    if (names := attribute_names(given)) or (given is None and any("feat" in part.ndata for part in parts)):
        matrices = _stored(parts, names or ["feat"], "node")
    for part in parts if given is False else ():
        part.ndata.pop("feat", None)
    is_one = len(parts) == len(parts[0].sizes) == 1
    return _joined(matrices, [sum(part.sizes) for part in parts], "node", is_one) if matrices else None


def attach_edge_features(parts: list[Part], given: Any, graphs: int | None) -> None:
    """Put the edges' features into the parts' data, where they follow their edges when those are joined."""
    filled = [part for part in parts if len(part.edges)]
    if (names := attribute_names(given)) or (given is None and filled and all("feat" in part.edata for part in filled)):
        parts, matrices = filled, _stored(filled, names or ["feat"], "edge")
    else:
        matrices = matrices_of(given, graphs)
        if len(matrices) > 1:  # a graph without edges may give an empty matrix of any width
            parts, matrices = filled, [matrix for matrix, part in zip(matrices, parts, strict=True) if len(part.edges)]
    for part in parts if given is False else ():
        part.edata.pop("feat", None)
    if matrices:
        counts = [len(part.edges) for part in parts]
        for part, rows in zip(parts, _joined(matrices, counts, "edge").split(counts), strict=True):
            part.edata[FEATURES] = rows


def attach_times(parts: list[Part], given: Any, unit: str) -> None:
    """Likewise the times of nodes or edges: numbers as they are, and dates as Unix seconds."""
    if given is None:
        return
    counts = [sum(part.sizes) if unit == "node" else len(part.edges) for part in parts]
    is_each = isinstance(given, list | tuple) and len(given) == len(parts) and np.ndim(on_host(given[0])) == 1
    filled = [part for part, count in zip(parts, counts, strict=True) if count]
    pieces = take(filled, given, unit) if isinstance(given, str) else given if is_each else [given]
    times = np.concatenate([np.empty(0), *(seconds_of(piece, unit) for piece in pieces)])
    if len(times) != sum(counts) or np.isinf(times).any():
        raise ValueError(f"{unit}_times must hold a finite time or NaN for each of {sum(counts)} {unit}s, got {times}.")
    for part, rows in zip(parts, torch.from_numpy(times).split(counts), strict=True):
        (part.ndata if unit == "node" else part.edata)[TIMES] = rows


def seconds_of(given: Any, unit: str) -> np.ndarray:
    """Numbers, dates or their text, as float64."""
    values = np.asarray(on_host(given)).reshape(-1)
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    import polars as pl

    from dgl_gt_datasets.tables.dates import seconds

    column = pl.Series(
        f"{unit}_times", values.astype("M8[ms]") if values.dtype.kind == "M" else values.tolist(), strict=False
    )
    return seconds(column, None, None, "the graph")[0]
