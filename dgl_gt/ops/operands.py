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
    """A pattern as the attention kernels read it: ``Pattern``'s arrays, with ``kinds`` and ``slots`` if in use."""

    indptr: Tensor
    indices: Tensor
    kinds: Tensor | None
    slots: Tensor | None = None


class Scoring(NamedTuple):
    """The options of ``sparse_attention``. ``seed`` is int64 ``[1]``, so that a CUDA graph can replay with another."""

    kind_scale: Tensor | None
    clamp: float
    dropout: float
    seed: Tensor
    bias: Tensor | None = None
    edges: Tensor | None = None
    edge_maps: Tensor | None = None
    shared_slots: int = 0

    @property
    def edge_width(self) -> int:
        return 0 if self.edges is None else self.edges.shape[1]

    @property
    def learned(self) -> tuple[Tensor | None, ...]:
        """The operands that have gradients, in the order of those. All are contiguous float32."""
        return self.kind_scale, self.bias, self.edges, self.edge_maps


@untraced
def patterns_for(graph: DGLGraph | Pattern, *operands: Tensor | None, slotted: bool = False) -> Patterns:
    """The patterns of an op on these operands. A graph stands for its distinct stored edges, or ``slotted`` for all."""
    tensors = [x for x in operands if x is not None]
    if (device := tensors[0].device).type not in ("cpu", "cuda"):
        raise ValueError(f"the sparse ops run on cpu and cuda, but the features are on {device}.")
    if any(x.dtype != torch.float64 and unpack_dual(x).tangent is not None for x in tensors):
        raise NotImplementedError("the sparse kernels have no forward-mode derivative. Use backward mode, or float64.")
    if isinstance(graph, Pattern):
        pattern = graph.numbered if slotted else graph
    else:
        structure = structure_of(graph, tensors[0])
        pattern = structure.every_edge() if slotted else structure.stored()
    backward = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return Patterns(pattern.to(device), (pattern.transposed if backward else pattern).to(device))


def check_table(name: str, x: Tensor, given: DGLGraph | Pattern, pattern: Pattern, width: int | None = None) -> None:
    """Refuse a matrix that lacks the rows for the slots of ``pattern``, which was made from the ``given`` graph."""
    own_slots, rows = isinstance(given, Pattern) and given.slots is not None, pattern.num_slots
    fits = (
        x.ndim == 2 and (len(x) >= rows if own_slots else len(x) == rows) and x.shape[1] == (width or x.shape[1] or 1)
    )
    if not (fits and x.is_floating_point()):
        unit = "slot" if own_slots else "pair" if isinstance(given, Pattern) else "stored edge"
        raise ValueError(
            f"{name} must be a float tensor [{rows}, {width or 'F'}], a row a {unit}, got {x.dtype} {list(x.shape)}."
        )


def check_dropout(dropout: float, name: str = "dropout") -> None:
    """Refuse a dropout rate outside ``[0, 1)``."""
    if not 0 <= dropout < 1:
        raise ValueError(f"{name} must be in [0, 1), got {dropout}.")


def packed_rows(x: Tensor) -> Tensor:
    """``x`` with each row contiguous, which needs no copy for a slice of a wider tensor."""
    return x if x.is_contiguous() or x[:1].is_contiguous() else x.contiguous()
