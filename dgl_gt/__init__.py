"""Building blocks of graph transformers on DGL.

Shapes in docstrings: N nodes, E edges, B graphs, H heads, D head width, F features.
"""

from dgl_gt._runtime.dgl_import import DGLGraph, dgl
from dgl_gt.data.dataset import Dataset, Split

__all__ = ["DGLGraph", "Dataset", "Split", "dgl"]
