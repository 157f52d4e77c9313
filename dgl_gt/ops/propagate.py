"""Sum aggregation over a sparse pattern: the one step that every graph filter is made of."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_gt._runtime.dgl_import import HAS_DGL, DGLGraph, dgl
from dgl_gt._runtime.jit import claim_threads
from dgl_gt.graph.pattern import Pattern
from dgl_gt.ops import reference
from dgl_gt.ops.operands import patterns_for

torch.library.define(
    "dgl_gt::propagate",
    "(Tensor x, Tensor indptr, Tensor indices, Tensor? weights, Tensor t_indptr, Tensor t_indices, Tensor? t_weights)"
    " -> Tensor",
)

# By a pattern's ``indices``. The values never hold the key itself, so they die with the pattern.
_BLOCKS = WeakIdKeyDictionary()


def _block(indptr: Tensor, indices: Tensor, num_cols: int) -> DGLGraph:
    """DGL crashes on large outputs with int32 ids, and without edge ids once a row's messages outgrow the cache."""
    if indices not in _BLOCKS:
        csc = indptr.detach(), indices.long(), torch.arange(len(indices))
        _BLOCKS[indices] = dgl.create_block(("csc", csc), num_src_nodes=num_cols, num_dst_nodes=len(indptr) - 1)
    return _BLOCKS[indices]


def _matrix(indptr: Tensor, indices: Tensor, weights: Tensor | None, num_cols: int) -> Tensor:
    index_type = torch.int32 if len(indices) < 2**31 else torch.int64
    values = torch.ones(len(indices), device=indices.device) if weights is None else weights.detach()
    parts = indptr.to(index_type), indices.to(index_type), values
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR support is in beta"
        return torch.sparse_csr_tensor(*parts, (len(indptr) - 1, num_cols), check_invariants=False)


@torch.library.impl("dgl_gt::propagate", ("cpu", "cuda"))
def _propagate(x: Tensor, indptr: Tensor, indices: Tensor, weights: Tensor | None, *_: Any) -> Tensor:
    if not len(indices) or not x.numel():
        return x.new_zeros(len(indptr) - 1, x.shape[1])
    claim_threads()
    x = x.detach().contiguous()
    if x.is_cuda and x.dtype != torch.float32:
        from dgl_gt.ops.cuda import propagate as triton_kernel

        return triton_kernel.forward(x, indptr, indices, weights)
    with torch.autocast(x.device.type, enabled=False):
        if x.is_cuda or not HAS_DGL or weights is not None:  # DGL's weighted kernel is slower than a CSR product
            return (_matrix(indptr, indices, weights, len(x)) @ x.float()).to(x.dtype)
        return dgl.ops.copy_u_sum(_block(indptr, indices, len(x)), x.float()).to(x.dtype)


@torch.library.register_fake("dgl_gt::propagate")
def _shape(x: Tensor, indptr: Tensor, *_: Any) -> Tensor:
    return x.new_empty(indptr.shape[0] - 1, x.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.patterns = inputs[1:]  # not save_for_backward, which may hand back other objects than the caches know


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return torch.ops.dgl_gt.propagate(grad, *ctx.patterns[3:], *ctx.patterns[:3]), *[None] * 6


torch.library.register_autograd("dgl_gt::propagate", _differentiate, setup_context=_save)


def propagate(graph: DGLGraph | Pattern, x: Tensor) -> Tensor:
    """``y_i = sum_j w_ij x_j`` over the distinct edges ``j -> i``, for ``x`` of shape ``[N, ...]``.

    ``w`` is ``edata["weight"]``, or 1; it gets no gradient. Sums are float32, or float64 for such inputs.
    On the CPU, unweighted messages pass through DGL where it is installed.
    """
    rows, columns = patterns_for(graph, x)
    if x.ndim == 0 or len(x) != rows.num_cols or not x.is_floating_point():
        raise ValueError(f"x must be a float tensor [{rows.num_cols}, ...], got {x.dtype} {list(x.shape)}.")
    if x.dtype == torch.float64:
        return reference.propagate(rows, x)
    patterns = [part for p in (rows, columns) for part in (p.indptr, p.indices, p.weights)]
    y = torch.ops.dgl_gt.propagate(x.flatten(1) if x.ndim > 1 else x[:, None], *patterns)
    return y if x.ndim == 2 else y.view(rows.num_rows, *x.shape[1:])
