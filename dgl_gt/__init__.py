"""Building blocks of graph transformers on DGL.

Shapes in docstrings: N nodes, E edges, B graphs, H heads, D head width, F features.
"""

import os

# Page faults on fresh tensors take half of a large CPU step. torch reads this at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

from dgl_gt._dgl import DGLGraph, dgl
from dgl_gt.dataset import Dataset, Split

__all__ = ["DGLGraph", "Dataset", "Split", "dgl"]
