"""Building blocks of graph transformers on DGL.

Shapes in docstrings: N nodes, E edges, B graphs, H heads, D head width, F features.
"""

import importlib.metadata

from dgl_gt._runtime.dgl_import import DGLGraph, dgl
from dgl_gt.data.dataset import Dataset, Split

__all__ = ["DGLGraph", "Dataset", "Split", "dgl"]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.metadata.version("dgl-gt")
    raise AttributeError(f"module 'dgl_gt' has no attribute {name!r}")
