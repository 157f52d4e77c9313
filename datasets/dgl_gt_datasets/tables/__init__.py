"""A user's own node and edge tables as a ``Dataset``, and predictions back as a table."""

import importlib
from typing import TYPE_CHECKING, Any

from dgl_gt_datasets.tables.encoding import TableEncoding

if TYPE_CHECKING:
    from dgl_gt_datasets.tables.lookup import find_pairs, find_rows, id_columns, node_names
    from dgl_gt_datasets.tables.molecules import Molecules, read_molecules
    from dgl_gt_datasets.tables.read import read_tables
    from dgl_gt_datasets.tables.tables import Tables
    from dgl_gt_datasets.tables.write import check_output_path, write_predictions

__all__ = [
    "Molecules",
    "TableEncoding",
    "Tables",
    "check_output_path",
    "find_pairs",
    "find_rows",
    "id_columns",
    "node_names",
    "read_molecules",
    "read_tables",
    "write_predictions",
]

_MODULES = {
    "lookup": ("find_pairs", "find_rows", "id_columns", "node_names"),
    "molecules": ("Molecules", "read_molecules"),
    "read": ("read_tables",),
    "tables": ("Tables",),
    "write": ("check_output_path", "write_predictions"),
}


def __getattr__(name: str) -> Any:
    """Import polars only when a name that needs it is first used."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
