"""The dense steps between sparse ones. Float32 inputs take fused kernels where those are faster than plain torch."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dgl_gt.memory import in_file, must_spill
from dgl_gt.ops import reference
from dgl_gt.ops.cpu import linear as cpu_linear
from dgl_gt.ops.cpu import rowwise as cpu_rowwise
from dgl_gt.ops.operands import check_dropout


def _fusable(x: Tensor, *others: Tensor | None) -> bool:
    """Whether kernels apply. A compiler fuses the plain form by itself."""
    if torch.compiler.is_compiling():
        return False
    device = x.device
    return all(other is None or (other.device == device and other.dtype == torch.float32) for other in (x, *others))


def _rowwise_kernel(x: Tensor, has_norm: bool) -> Callable[..., Tensor] | None:
    if x.is_cuda and not torch._C._are_functorch_transforms_active():
        from dgl_gt.ops.cuda import rowwise as cuda_rowwise

        return cuda_rowwise.Rowwise.apply if x.numel() and x.shape[-1] <= cuda_rowwise.MAX_WIDTH else None
    is_faster = x.is_cpu and cpu_rowwise.beats_torch(x.shape[:-1].numel(), x.shape[-1], has_norm)
    return cpu_rowwise.Rowwise.apply if is_faster else None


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
    is_plain = x.is_cpu and _fusable(x, weight, bias, add) and not torch.is_autocast_enabled("cpu")
    if is_plain and x.ndim and weight.ndim == 2:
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
    if (x.is_cpu or norm is not None) and x.dtype != torch.float64 and torch.is_autocast_enabled(x.device.type):
        x, add = x.float(), None if add is None else add.float()  # as CUDA's autocast does for norms
    if (
        (norm is not None or dropout)
        and _fusable(x, add, *(norm or ()))
        and all(part.shape == x.shape[-1:] for part in norm or ())
        and (add is None or add.shape == x.shape)
        and (kernel := _rowwise_kernel(x, norm is not None))
    ):
        y = kernel(_as_matrix(x), *(norm or (None, None)), relu, dropout, _as_matrix(add))
        return y if x.ndim == 2 else y.view(x.shape)
    return reference.rowwise(x, norm, relu, dropout, add)
