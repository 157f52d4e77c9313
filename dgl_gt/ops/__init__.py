"""The ops that layers are made of. The device of the features picks the kernel; ``reference`` has the plain forms."""

from dgl_gt.ops import reference
from dgl_gt.ops.dense_attention import dense_attention
from dgl_gt.ops.propagate import propagate
from dgl_gt.ops.rectified_sum import rectified_sum
from dgl_gt.ops.rowwise import linear, rowwise
from dgl_gt.ops.sparse_attention import sparse_attention

__all__ = ["dense_attention", "linear", "propagate", "rectified_sum", "reference", "rowwise", "sparse_attention"]
