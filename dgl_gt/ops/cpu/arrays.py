"""Tensors as the kernels see them."""

import numpy as np
import torch
from torch import Tensor


def matrix(x: Tensor) -> np.ndarray:
    """``[rows, ...]`` as a 2-D array with adjacent columns, bfloat16 as uint16. It copies only where it must."""
    x = x.detach().flatten(1)
    if x.stride(1) != 1 and x.shape[1] > 1:
        x = x.contiguous()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def dropout_constants(dropout: float) -> tuple[int, float]:
    """The threshold of ``simd.keep_mask``, and the factor for what is kept."""
    return round(dropout * 2**24), 1 / (1 - dropout)


ABSENT = np.empty((0, 0), np.float32)
"""Stands for an optional matrix that is not given."""
