"""The dense steps between sparse ones. Large float32 inputs on the CPU take fused kernels, all others plain torch."""

import math

import torch
from torch import Tensor

from dgl_gt.memory import in_file, must_spill
from dgl_gt.ops import reference
from dgl_gt.ops.cpu import linear as cpu_linear
from dgl_gt.ops.cpu import rowwise as cpu_rowwise
from dgl_gt.ops.operands import check_dropout


def _on_cpu(x: Tensor, *others: Tensor | None) -> bool:
    """Whether the CPU kernels apply. A compiler fuses the plain form by itself."""
    if not x.is_cpu or torch.compiler.is_compiling():
        return False
    return all(other is None or (other.is_cpu and other.dtype == torch.float32) for other in (x, *others))


def _as_matrix(x: Tensor | None) -> Tensor | None:
    return x if x is None or x.ndim == 2 else x.reshape(-1, x.shape[-1])


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    add: Tensor | None = None,
    *,
    relu: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """``dropout(relu(x W^T + bias)) + add`` over the last dimension."""
    check_dropout(dropout)
    spills = False
    if _on_cpu(x, weight, bias, add) and not torch.is_autocast_enabled("cpu") and x.ndim and weight.ndim == 2:
        (*rows, features), (width, read) = x.shape, weight.shape
        if (
            cpu_linear.beats_torch(math.prod(rows), width)
            and features == read
            and (bias is None or bias.shape == (width,))
            and (add is None or (add.shape == (*rows, width) and not relu))
        ):
            y = cpu_linear.Linear.apply(_as_matrix(x), weight, bias, _as_matrix(add), relu, dropout)
            return y if len(rows) == 1 else y.view(*rows, width)
        spills = len(rows) == 1 and not torch.is_grad_enabled() and must_spill(x, len(x), width)
    if relu or dropout:
        return rowwise(linear(x, weight, bias), relu=relu, dropout=dropout, add=add)
    if not spills:
        return reference.linear(x, weight, bias, add)
    y = torch.mm(x, weight.T, out=in_file(x, len(x), len(weight)))
    for term in (bias, add):
        y = y if term is None else y.add_(term)
    return y


def rowwise(
    x: Tensor,
    *,
    norm: tuple[Tensor, Tensor] | None = None,
    relu: bool = False,
    dropout: float = 0.0,
    add: Tensor | None = None,
) -> Tensor:
    """``dropout(relu(layer_norm(x))) + add`` over the last dimension. ``norm`` holds LayerNorm's weight and bias."""
    check_dropout(dropout)
    if x.is_cpu and torch.is_autocast_enabled("cpu") and x.dtype != torch.float64:  # as CUDA's autocast does for norms
        x, add = x.float(), None if add is None else add.float()
    if (
        (norm is not None or dropout)
        and _on_cpu(x, add, *(norm or ()))
        and cpu_rowwise.beats_torch(x.shape[:-1].numel(), x.shape[-1], norm is not None)
        and all(part.shape == x.shape[-1:] for part in norm or ())
        and (add is None or add.shape == x.shape)
    ):
        y = cpu_rowwise.Rowwise.apply(_as_matrix(x), *(norm or (None, None)), relu, dropout, _as_matrix(add))
        return y if x.ndim == 2 else y.view(x.shape)
    return reference.rowwise(x, norm, relu, dropout, add)
