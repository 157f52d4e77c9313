"""What the sparse ops ask of their operands."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.pattern import Pattern
from dgl_gt.graph.structure import structure_of


class Sweeps(NamedTuple):
    """A pattern on a device, and what the backward pass reads: its transpose, or itself where there is no such pass."""

    rows: Pattern
    columns: Pattern


@untraced
def sweeps(graph: DGLGraph | Pattern, device: torch.device, backward: bool) -> Sweeps:
    """The patterns of an op's first argument. A graph stands for its distinct stored edges."""
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"the sparse ops run on cpu and cuda, but the features are on {device}.")
    pattern = graph if isinstance(graph, Pattern) else structure_of(graph).stored()
    return Sweeps(pattern.to(device), (pattern.transposed if backward else pattern).to(device))


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd will record an op on these."""
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def check_dropout(dropout: float, name: str = "dropout") -> None:
    """Refuse a dropout rate outside ``[0, 1)``."""
    if not 0 <= dropout < 1:
        raise ValueError(f"{name} must be in [0, 1), got {dropout}.")


def packed_rows(x: Tensor) -> Tensor:
    """``x`` with each row contiguous, which needs no copy for a slice of a wider tensor."""
    return x if x[:1].is_contiguous() else x.contiguous()
