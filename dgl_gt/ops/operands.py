"""What the sparse ops ask of their operands."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.pattern import Pattern
from dgl_gt.graph.structure import structure_of


class Patterns(NamedTuple):
    """A pattern on a device, and what the backward pass reads: its transpose, or itself where there is no such pass."""

    rows: Pattern
    columns: Pattern


class Csr(NamedTuple):
    """A pattern as the attention kernels read it: ``Pattern``'s arrays, with ``kinds`` only if they are scaled."""

    indptr: Tensor
    indices: Tensor
    kinds: Tensor | None


class Scoring(NamedTuple):
    """The options of ``sparse_attention``. ``seed`` is int64 ``[1]``, so that a CUDA graph can replay with another."""

    kind_scale: Tensor | None
    clamp: float
    dropout: float
    seed: Tensor


@untraced
def patterns_for(graph: DGLGraph | Pattern, *operands: Tensor | None) -> Patterns:
    """The patterns of an op on these operands. A graph stands for its distinct stored edges."""
    tensors = [x for x in operands if x is not None]
    if (device := tensors[0].device).type not in ("cpu", "cuda"):
        raise ValueError(f"the sparse ops run on cpu and cuda, but the features are on {device}.")
    if any(x.dtype != torch.float64 and unpack_dual(x).tangent is not None for x in tensors):
        raise NotImplementedError("the sparse kernels have no forward-mode derivative. Use backward mode, or float64.")
    pattern = graph if isinstance(graph, Pattern) else structure_of(graph, tensors[0]).stored()
    backward = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return Patterns(pattern.to(device), (pattern.transposed if backward else pattern).to(device))


def check_dropout(dropout: float, name: str = "dropout") -> None:
    """Refuse a dropout rate outside ``[0, 1)``."""
    if not 0 <= dropout < 1:
        raise ValueError(f"{name} must be in [0, 1), got {dropout}.")


def packed_rows(x: Tensor) -> Tensor:
    """``x`` with each row contiguous, which needs no copy for a slice of a wider tensor."""
    return x if x[:1].is_contiguous() else x.contiguous()
