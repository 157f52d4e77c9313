"""Fused sparse attention, forward and backward, with no tensor of size pairs x width."""

import torch
import triton
from torch import Tensor

from dgl_gt.ops.cuda.attention_kernels import destination_kernel, forward_kernel, source_kernel
from dgl_gt.ops.cuda.launch import Launch, packed
from dgl_gt.ops.cuda.merge import merge
from dgl_gt.ops.operands import packed_rows

Arguments = dict[str, Tensor | float | None]


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    indptr: Tensor,
    indices: Tensor,
    kinds: Tensor | None,
    kind_scale: Tensor | None,
    clamp: float,
    dropout: float,
    seed: Tensor,
) -> tuple[Tensor, Tensor]:
    """Attend from the rows of a CSR pattern to its columns.

    The score of ``j -> i`` is ``clamp(sum_c q_ic k_jc kind_scale[kind, c] / sqrt(D))`` for each head.

    Args:
        q: ``[R, H, D]``, float32, bfloat16 or float16. Sums are taken in float32.
        k: ``[C, H, D]``.
        v: ``[C, H, D]``.
        indptr: int64 ``[R + 1]``. The first call with this tensor waits for the device, and later ones don't.
        indices: int32 ``[P]``.
        kinds: uint8 ``[P]``, or None.
        kind_scale: float32 ``[K, H, D]``, or None.
        clamp: the bound on the size of a score; ``math.inf`` for none.
        dropout: the share of the weights that is dropped after the softmax.
        seed: int64 ``[1]``, read on the device so that a CUDA graph can replay with another value.

    Returns:
        The output ``[R, H, D]`` and the scores' float32 log-sum-exp ``[R, H]``. Both are zero for an empty row.
    """
    launch = _launch(indptr, indices, kinds, q)
    out, partial_out = launch.buffers(q.shape, q.dtype)
    lse, partial_lse = launch.buffers(q.shape[:2], torch.float32)
    inputs = _inputs(q, k, v, kind_scale, clamp, dropout, seed)
    launch.run(
        forward_kernel,
        **inputs,
        kinds=packed(kinds),
        out=out,
        partial_out=partial_out,
        lse=lse,
        partial_lse=partial_lse,
    )
    merge(launch.hubs, out, partial_out, lse, partial_lse)
    return out, lse


def backward(
    grad: Tensor,
    out: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    indptr: Tensor,
    indices: Tensor,
    kinds: Tensor | None,
    t_indptr: Tensor,
    t_indices: Tensor,
    t_kinds: Tensor | None,
    kind_scale: Tensor | None,
    clamp: float,
    dropout: float,
    seed: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of ``q``, ``k``, ``v`` and ``kind_scale`` (empty without kinds), given ``grad`` of the output.

    ``out`` and ``lse`` are the results of :func:`forward` for the same arguments, and ``t_*`` the transposed pattern.
    """
    inputs = _inputs(q, k, v, kind_scale, clamp, dropout, seed)
    inputs |= {"grad": grad.contiguous(), "lse": lse.contiguous(), "delta": lse.new_empty(lse.shape)}
    num_kinds = 0 if kinds is None or kind_scale is None else len(kind_scale)

    launch = _launch(indptr, indices, kinds, q)
    dq, partial_dq = launch.buffers(q.shape, q.dtype)
    partial_d_scale = lse.new_empty((launch.num_batches, num_kinds, *q.shape[1:]))
    launch.run(
        destination_kernel,
        **inputs,
        kinds=packed(kinds),
        out=out.contiguous(),
        dq=dq,
        partial_dq=partial_dq,
        partial_d_scale=partial_d_scale,
        K=num_kinds,
        KINDS=triton.next_power_of_2(max(num_kinds, 1)),
    )
    merge(launch.hubs, dq, partial_dq)
    d_scale = partial_d_scale.sum(0) if num_kinds else lse.new_empty(0)
    del partial_dq, partial_d_scale

    launch = _launch(t_indptr, t_indices, t_kinds, q)
    dk, partial_dk = launch.buffers(k.shape, k.dtype)
    dv, partial_dv = launch.buffers(v.shape, v.dtype)
    launch.run(
        source_kernel, **inputs, kinds=packed(t_kinds), dk=dk, partial_dk=partial_dk, dv=dv, partial_dv=partial_dv
    )
    merge(launch.hubs, dk, partial_dk)
    merge(launch.hubs, dv, partial_dv)
    return dq, dk, dv, d_scale


def _launch(indptr: Tensor, indices: Tensor, kinds: Tensor | None, q: Tensor) -> Launch:
    # Kinds take more registers: a tile of scales, and for their gradient a tile for each kind.
    return Launch(indptr, indices, q.shape[1], q.shape[2], half_tile=kinds is not None)


def _inputs(
    q: Tensor, k: Tensor, v: Tensor, kind_scale: Tensor | None, clamp: float, dropout: float, seed: Tensor
) -> Arguments:
    """The arguments that all three kernels take."""
    inputs: Arguments = {
        "kind_scale": packed(kind_scale),
        "clamp": float(clamp),
        "seed": seed if dropout > 0 else None,
        "threshold": round(dropout * 2**24),
        "gain": 1 / (1 - dropout) if dropout < 1 else 0.0,
    }
    for name, x in zip("qkv", map(packed_rows, (q, k, v)), strict=True):
        inputs |= {name: x, f"{name}_stride": x.stride(0)}
    return inputs
