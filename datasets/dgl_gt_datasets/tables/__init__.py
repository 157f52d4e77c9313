"""A user's own node and edge tables as a ``Dataset``, and predictions back as a table."""

import importlib
from typing import TYPE_CHECKING, Any

from dgl_gt_datasets.tables.encoding import TableEncoding

if TYPE_CHECKING:
    from dgl_gt_datasets.tables.read import read_tables
    from dgl_gt_datasets.tables.tables import Tables
    from dgl_gt_datasets.tables.write import check_output_path, write_predictions

__all__ = ["TableEncoding", "Tables", "check_output_path", "read_tables", "write_predictions"]

_MODULES = {"Tables": "tables", "read_tables": "read", "check_output_path": "write", "write_predictions": "write"}


def __getattr__(name: str) -> Any:
    """Import polars only when a name that needs it is first used."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
