"""Tensors as the kernels see them."""

import ctypes
import math
import mmap
import sys

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime import recycling
from dgl_gt._runtime.jit import split_evenly, thread_count
from dgl_gt.memory import allocate

_ROW_COST = 4  # a row's fixed cost, in pairs
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def new_output(like: Tensor, *shape: int) -> Tensor:
    """An empty tensor for a kernel's output. A large one asks for huge pages, to save on page faults."""
    if recycling.suits(math.prod(shape := shape or like.shape) * like.element_size()):
        return recycling.recycled(like, *shape)
    out = allocate(like, *shape)
    if out.nbytes >= 2 * recycling.HUGE_PAGE and _LIBC is not None:
        skip = -out.data_ptr() % recycling.HUGE_PAGE
        _LIBC.madvise(ctypes.c_void_p(out.data_ptr() + skip), ctypes.c_size_t(out.nbytes - skip), mmap.MADV_HUGEPAGE)
    return out


def matrix(x: Tensor) -> np.ndarray:
    """``[rows, ...]`` as a 2-D array with adjacent columns, bfloat16 as uint16. It copies only where it must."""
    x = x if x.ndim == 2 else x.flatten(1)
    array = (x.view(torch.uint16) if x.dtype is torch.bfloat16 else x).numpy(force=torch.is_grad_enabled())
    return (
        array if array.strides[1] == array.itemsize or not array.size or x.is_contiguous() else matrix(x.contiguous())
    )


def row_bounds(indptr: np.ndarray) -> np.ndarray:
    """Where each thread's rows of a pattern start and end, so that all have about the same work."""
    return split_evenly(indptr, thread_count(), _ROW_COST)


def dropout_constants(dropout: float) -> tuple[int, float]:
    """The threshold of ``simd.keep_mask``, and the factor for what is kept."""
    return round(dropout * 2**24), 1 / (1 - dropout)


ABSENT = np.empty((0, 0), np.float32)
"""Stands for an optional matrix that is not given."""
