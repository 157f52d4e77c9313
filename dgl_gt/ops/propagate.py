"""Sum aggregation over a sparse pattern: the one step that every graph filter is made of."""

from typing import Any

import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.pattern import Pattern
from dgl_gt.ops import reference
from dgl_gt.ops.cpu import propagate as cpu_kernel
from dgl_gt.ops.operands import patterns_for

torch.library.define(
    "dgl_gt::propagate",
    "(Tensor x, Tensor? add, Tensor? left, Tensor? right, Tensor indptr, Tensor indices, Tensor? weights,"
    " Tensor t_indptr, Tensor t_indices, Tensor? t_weights) -> Tensor",
)


def _forward(x: Tensor, add: Tensor | None, left: Tensor | None, right: Tensor | None, *patterns: Any) -> Tensor:
    indptr, indices, weights = patterns[:3]
    if not len(indices) or not x.numel():
        y = x.new_zeros(len(indptr) - 1, x.shape[1])
        return y if add is None else y.add_(add)
    if x.is_cuda:
        from dgl_gt.ops.cuda import propagate as cuda_kernel

        return cuda_kernel.forward(x, add, indptr, indices, weights, left, right)
    add = None if add is None else add.float()
    return cpu_kernel.forward(x.float(), add, indptr, indices, weights, left, right).to(x.dtype)


torch.library.impl("dgl_gt::propagate", ("cpu", "cuda"), _forward)


@torch.library.register_fake("dgl_gt::propagate")
def _shape(x: Tensor, add: Any, left: Any, right: Any, indptr: Tensor, *_: Any) -> Tensor:
    return x.new_empty(indptr.shape[0] - 1, x.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, _, left, right, *patterns = inputs
    ctx.transposed = right, left, *patterns[3:], *patterns[:3]  # not save_for_backward: kernels cache by these objects


def _differentiate(ctx: Any, grad: Tensor, op: Any = None) -> tuple[Tensor | None, ...]:
    wants_x, wants_add = ctx.needs_input_grad[:2]
    dx = (op or torch.ops.dgl_gt.propagate)(grad, None, *ctx.transposed) if wants_x else None
    return dx, grad if wants_add else None, *[None] * 8


torch.library.register_autograd("dgl_gt::propagate", _differentiate, setup_context=_save)


class _Direct(torch.autograd.Function):
    """The same op without the dispatcher, which only a compiler and ``torch.func`` need."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save(ctx, inputs, output := _forward(*inputs))
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, grad, _Direct.apply if torch.is_grad_enabled() else _forward)


def scaled_product(
    graph: DGLGraph | Pattern, x: Tensor, left: Tensor | None, right: Tensor | None, add: Tensor | None = None
) -> Tensor:
    """``left * propagate(graph, right * x) + add``. The factors are float32 constants, one a row and one a column."""
    rows, columns = patterns_for(graph, x, add)
    if x.ndim == 0 or len(x) != rows.num_cols or not x.is_floating_point():
        raise ValueError(f"x must be a float tensor [{rows.num_cols}, ...], got {x.dtype} {list(x.shape)}.")
    if x.dtype == torch.float64:
        return reference.scaled(lambda x: reference.propagate(rows, x), x, left, right, add)
    shape = rows.num_rows, *x.shape[1:]
    add = add if add is None or add.shape == shape else add.expand(shape)
    flat = (
        each if each is None or each.ndim == 2 else each.reshape(len(each), x.shape[1:].numel()) for each in (x, add)
    )
    patterns = [part for p in (rows, columns) for part in (p.indptr, p.indices, p.weights)]
    traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    y = (torch.ops.dgl_gt.propagate if traced else _Direct.apply)(*flat, left, right, *patterns)
    return y if x.ndim == 2 else y.view(shape)


def propagate(graph: DGLGraph | Pattern, x: Tensor) -> Tensor:
    """``y_i = sum_j w_ij x_j`` over the distinct edges ``j -> i``, for ``x`` of shape ``[N, ...]``.

    ``w`` is ``edata["weight"]``, or 1; it gets no gradient. Sums are float32, or float64 for such inputs.
    """
    return scaled_product(graph, x, None, None)
