"""Data sets as ``dgl_gt.Dataset``: benchmarks by name, and a user's own graphs and tables."""

from typing import TYPE_CHECKING, Any

from dgl_gt_datasets import tables
from dgl_gt_datasets.own import from_graph
from dgl_gt_datasets.registry import load, names
from dgl_gt_datasets.tables import TableEncoding

if TYPE_CHECKING:
    from dgl_gt_datasets.tables import Tables, read_molecules, read_tables

__all__ = ["TableEncoding", "Tables", "from_graph", "load", "names", "read_molecules", "read_tables"]


def __getattr__(name: str) -> Any:
    """The table reader, and polars with it, is imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(tables, name)
