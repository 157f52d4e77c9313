"""Multi-head attention over a sparse pattern, as one fused op."""

import functools
import importlib
import math
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.pattern import Pattern
from dgl_gt.ops import reference
from dgl_gt.ops.operands import Csr, Patterns, Scoring, check_dropout, packed_rows, patterns_for

_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, Tensor indptr, Tensor indices, Tensor? kinds, "
    "Tensor t_indptr, Tensor t_indices, Tensor? t_kinds, Tensor? kind_scale, float clamp, float dropout, Tensor seed"
)
torch.library.define("dgl_gt::sparse_attention", f"({_ARGUMENTS}) -> (Tensor, Tensor)")
torch.library.define(
    "dgl_gt::sparse_attention_backward",
    f"(Tensor grad, Tensor out, Tensor lse, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor)",
)


def _kernels(x: Tensor) -> ModuleType:
    return importlib.import_module(f"dgl_gt.ops.{x.device.type}.attention")


@torch.library.impl("dgl_gt::sparse_attention", ("cpu", "cuda"))
def _forward(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _kernels(q).forward(*map(packed_rows, (q, k, v)), Csr(*rest[:3]), Scoring(*rest[6:]))


@torch.library.impl("dgl_gt::sparse_attention_backward", ("cpu", "cuda"))
def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    rows, columns, scoring = Csr(*arguments[6:9]), Csr(*arguments[9:12]), Scoring(*arguments[12:])
    return _kernels(arguments[0]).backward(*map(packed_rows, arguments[:6]), rows, columns, scoring)


@torch.library.register_fake("dgl_gt::sparse_attention")
def _forward_shapes(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)


@torch.library.register_fake("dgl_gt::sparse_attention_backward")
def _backward_shapes(grad: Tensor, out: Tensor, lse: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    kind_scale = inputs[9]
    return *(x.new_empty(x.shape) for x in inputs[:3]), lse.new_empty(0 if kind_scale is None else kind_scale.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.clamp, ctx.dropout, seed = inputs
    ctx.save_for_backward(*output, *tensors, seed)
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, grad: Tensor, _lse_grad: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, seed = ctx.saved_tensors
    _, _, q, k, v, indptr, indices, kinds, *_, kind_scale = tensors
    if torch.is_grad_enabled():  # a second derivative is wanted, and the kernels record none
        pattern, inputs = (
            Pattern(indptr, indices, len(k), kinds=kinds),
            [x for x in (q, k, v, kind_scale) if x is not None],
        )
        plain = functools.partial(reference.sparse_attention, pattern, clamp=ctx.clamp, dropout=ctx.dropout, seed=seed)
        grads = torch.func.vjp(plain, *(x.float() for x in inputs))[1](grad.float())
    else:
        grads = torch.ops.dgl_gt.sparse_attention_backward(grad, *tensors, ctx.clamp, ctx.dropout, seed)
    return *grads[:3], *[None] * 6, None if kind_scale is None else grads[3], None, None, None


torch.library.register_autograd("dgl_gt::sparse_attention", _differentiate, setup_context=_save)


@untraced
def _checked(
    graph: DGLGraph | Pattern, q: Tensor, k: Tensor, v: Tensor, kind_scale: Tensor | None, dropout: float, clamp: float
) -> Patterns:
    check_dropout(dropout)
    if not clamp > 0:
        raise ValueError(f"clamp must be positive, got {clamp}.")
    pattern, _ = found = patterns_for(graph, q, k, v, kind_scale)
    if q.ndim != 3 or len(q) != pattern.num_rows or not k.shape == v.shape == (pattern.num_cols, *q.shape[1:]):
        raise ValueError(
            f"q must be [{pattern.num_rows}, H, D], and k and v [{pattern.num_cols}, H, D], a row a node. "
            f"Got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}."
        )
    if 0 in q.shape[1:]:
        raise ValueError(f"attention needs at least one head of width one, got q of shape {list(q.shape)}.")
    if not (q.is_floating_point() and q.dtype == k.dtype == v.dtype and q.device == k.device == v.device):
        types = ", ".join(f"{x.dtype} on {x.device}" for x in (q, k, v))
        raise ValueError(f"q, k and v must share one float type and one device, got {types}.")
    if kind_scale is not None:
        if pattern.kinds is None:
            raise ValueError("kind_scale needs a Pattern with kinds, such as Structure.interactions gives.")
        if kind_scale.shape[1:] != q.shape[1:] or len(kind_scale) < pattern.num_kinds:
            raise ValueError(f"kind_scale must be {[pattern.num_kinds, *q.shape[1:]]}, got {list(kind_scale.shape)}.")
    return found


def sparse_attention(
    graph: DGLGraph | Pattern,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    dropout: float = 0.0,
    kind_scale: Tensor | None = None,
    clamp: float = math.inf,
) -> Tensor:
    """``y_i = sum_j softmax_j(q_i . k_j / sqrt(D)) v_j`` over the distinct edges ``j -> i``; zero where there are none.

    Sums are float32. In float64 the plain reference runs instead of a kernel.

    Args:
        graph: its stored edges are used, and none is added. A ``Pattern`` may be rectangular.
        q, k, v: ``[N, H, D]``.
        dropout: the share of the attention weights to drop.
        kind_scale: ``[kinds, H, D]``. Each product ``q_ic k_jc`` is multiplied by the entry of the pair's kind.
        clamp: scores are limited to ``[-clamp, clamp]``.
    """
    device = q.device
    if torch.is_autocast_enabled(device.type) and q.dtype != torch.float64:
        q, k, v = (x.to(torch.get_autocast_dtype(device.type)) for x in (q, k, v))
    rows, columns = _checked(graph, q, k, v, kind_scale, dropout, clamp)
    seed = (
        torch.randint(2**31 - 1, (1,), device=device) if dropout else torch.zeros(1, dtype=torch.int64, device=device)
    )
    dtype = q.dtype
    if dtype == torch.float64:
        return reference.sparse_attention(rows, q, k, v, kind_scale, clamp, dropout, seed)
    if dtype == torch.float16 and device.type == "cpu":
        q, k, v = q.float(), k.float(), v.float()
    patterns = [x for p in (rows, columns) for x in (p.indptr, p.indices, None if kind_scale is None else p.kinds)]
    scales = None if kind_scale is None else kind_scale.to(device, torch.float32).contiguous()
    return torch.ops.dgl_gt.sparse_attention(q, k, v, *patterns, scales, clamp, dropout, seed)[0].to(dtype)
