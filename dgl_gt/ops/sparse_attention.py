"""Multi-head attention over a sparse pattern, as one fused op."""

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
from dgl_gt.ops.operands import Csr, Patterns, Scoring, check_dropout, check_table, packed_rows, patterns_for

_ARGUMENTS = (  # q, k and v, two of ``Csr``, and a ``Scoring``
    "Tensor q, Tensor k, Tensor v, Tensor indptr, Tensor indices, Tensor? kinds, Tensor? slots, "
    "Tensor t_indptr, Tensor t_indices, Tensor? t_kinds, Tensor? t_slots, Tensor? kind_scale, float clamp, "
    "float dropout, Tensor seed, Tensor? bias, Tensor? edges, Tensor? edge_maps, int shared_slots"
)
torch.library.define("dgl_gt::sparse_attention", f"({_ARGUMENTS}) -> (Tensor, Tensor)")
torch.library.define(
    "dgl_gt::sparse_attention_backward",
    f"(Tensor grad, Tensor out, Tensor lse, {_ARGUMENTS}) -> ({', '.join(['Tensor'] * 7)})",
)


def _grouped(rest: tuple[Any, ...]) -> tuple[Csr, Csr, Scoring]:
    return Csr(*rest[:4]), Csr(*rest[4:8]), Scoring(*rest[8:])


def _kernels(x: Tensor) -> ModuleType:
    return importlib.import_module(f"dgl_gt.ops.{x.device.type}.attention")


def _forward(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    rows, _, scoring = _grouped(rest)
    return _kernels(q).forward(*map(packed_rows, (q, k, v)), rows, scoring)


def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    return _kernels(arguments[0]).backward(*map(packed_rows, arguments[:6]), *_grouped(arguments[6:]))


torch.library.impl("dgl_gt::sparse_attention", ("cpu", "cuda"), _forward)
torch.library.impl("dgl_gt::sparse_attention_backward", ("cpu", "cuda"), _backward)


@torch.library.register_fake("dgl_gt::sparse_attention")
def _forward_shapes(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)


@torch.library.register_fake("dgl_gt::sparse_attention_backward")
def _backward_shapes(grad: Tensor, out: Tensor, lse: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    learned = _grouped(inputs[3:])[2].learned
    return tuple(lse.new_empty(0) if x is None else x.new_empty(x.shape) for x in (*inputs[:3], *learned))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.clamp, ctx.dropout, seed, bias, edges, edge_maps, ctx.shared_slots = inputs
    ctx.save_for_backward(*output, *tensors, seed, bias, edges, edge_maps)
    ctx.mark_non_differentiable(output[1])


def _plain_gradients(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, rows: Csr, scoring: Scoring) -> list[Tensor | None]:
    """The same gradients from the reference, which records them for a second derivative."""
    pattern = Pattern(rows.indptr, rows.indices, len(k), None, rows.kinds, rows.slots, scoring.shared_slots)
    names = "q", "k", "v", "kind_scale", "bias", "edge_features", "edge_maps"
    given = {name: x.float() for name, x in zip(names, (q, k, v, *scoring.learned), strict=True) if x is not None}

    def plain(operands: dict[str, Any]) -> Tensor:
        options: dict[str, Any] = {"clamp": scoring.clamp, "dropout": scoring.dropout, "seed": scoring.seed}
        return reference.sparse_attention(pattern, **operands, **options)

    (found,) = torch.func.vjp(plain, given)[1](grad.float())
    return [found.get(name) for name in names]


def _differentiate(ctx: Any, grad: Tensor, _lse_grad: Tensor, backward: Any = None) -> tuple[Tensor | None, ...]:
    out, lse, q, k, v, *saved = ctx.saved_tensors
    rest = *saved[:9], ctx.clamp, ctx.dropout, *saved[9:], ctx.shared_slots
    rows, _, scoring = _grouped(rest)
    if torch.is_grad_enabled():  # a second derivative is wanted, and the kernels record none
        grads = _plain_gradients(grad, q, k, v, rows, scoring)
    else:
        grads = (backward or torch.ops.dgl_gt.sparse_attention_backward)(grad, out, lse, q, k, v, *rest)
    d_scale, *others = (None if x is None else each for x, each in zip(scoring.learned, grads[3:], strict=True))
    return *grads[:3], *[None] * 8, d_scale, None, None, None, *others, None


torch.library.register_autograd("dgl_gt::sparse_attention", _differentiate, setup_context=_save)


class _Direct(torch.autograd.Function):
    """The same op without the dispatcher, which only a compiler needs, and which costs as much as a small kernel."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        _save(ctx, inputs, output := _forward(*inputs))
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _differentiate(ctx, grads[0], grads[1], _backward)


@untraced
def _checked(
    graph: DGLGraph | Pattern, q: Tensor, k: Tensor, v: Tensor, dropout: float, clamp: float, *learned: Tensor | None
) -> Patterns:
    kind_scale, bias, edges, edge_maps = learned
    check_dropout(dropout)
    if not clamp > 0:
        raise ValueError(f"clamp must be positive, got {clamp}.")
    pattern, _ = found = patterns_for(graph, q, k, v, *learned, slotted=bias is not None or edges is not None)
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
    if (edges is None) != (edge_maps is None):
        raise ValueError("edge_features and edge_maps go together: the maps turn an edge's row into a key and a value.")
    if bias is not None:
        check_table("bias", bias, graph, pattern, q.shape[1])
    if edges is not None and edge_maps is not None:
        check_table("edge_features", edges, graph, pattern)
        if list(edge_maps.shape) != (shape := [2, edges.shape[1], *q.shape[1:]]):
            raise ValueError(f"edge_maps must be {shape}, for keys and for values, got {list(edge_maps.shape)}.")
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
    bias: Tensor | None = None,
    edge_features: Tensor | None = None,
    edge_maps: Tensor | None = None,
) -> Tensor:
    """``y_i = sum_j softmax_j(q_i . k_j / sqrt(D)) v_j`` over the distinct edges ``j -> i``; zero where there are none.

    Sums are float32. In float64 the plain reference runs instead of a kernel. ``bias`` and ``edge_features`` have a row
    a stored edge, and each repeat is then a pair of its own. For a ``Pattern`` they have a row a pair, or a slot.

    Args:
        graph: its stored edges are used, and none is added. A ``Pattern`` may be rectangular.
        q, k, v: ``[N, H, D]``.
        dropout: the share of the attention weights to drop.
        kind_scale: ``[kinds, H, D]``. Each product ``q_ic k_jc`` is multiplied by the entry of the pair's kind.
        clamp: scores are limited to ``[-clamp, clamp]``.
        bias: ``[E, H]``, added to the scores before that.
        edge_features, edge_maps: ``[E, F]`` and ``[2, F, H, D]``. A pair with the row ``e`` has the key
            ``k_j + e edge_maps[0]`` and the value ``v_j + e edge_maps[1]``. The kernels never form those.
    """
    device = q.device
    if torch.is_autocast_enabled(device.type) and q.dtype != torch.float64:
        q, k, v = (x.to(torch.get_autocast_dtype(device.type)) for x in (q, k, v))
    learned = kind_scale, bias, edge_features, edge_maps
    rows, columns = _checked(graph, q, k, v, dropout, clamp, *learned)
    seed = torch.randint(2**31 - 1, (1,), device=device) if dropout else q.new_zeros(1, dtype=torch.int64)
    dtype = q.dtype
    exact = torch.promote_types(dtype, torch.float32)
    scales, *tables = (None if x is None else x.to(device, exact).contiguous() for x in learned)
    if dtype == torch.float64:
        return reference.sparse_attention(rows, q, k, v, scales, clamp, dropout, seed, *tables)
    if dtype == torch.float16 and device.type == "cpu":
        q, k, v = q.float(), k.float(), v.float()
    patterns = [x for p in (rows, columns) for x in (p.indptr, p.indices, None if scales is None else p.kinds, p.slots)]
    scoring = scales, clamp, dropout, seed, *tables, rows.shared_slots
    op = torch.ops.dgl_gt.sparse_attention if torch.compiler.is_compiling() else _Direct.apply
    return op(q, k, v, *patterns, *scoring)[0].to(dtype)
