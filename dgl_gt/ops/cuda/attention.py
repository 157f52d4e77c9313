"""Fused sparse attention, forward and backward, with no tensor of size pairs x width."""

import torch
import triton
from torch import Tensor

from dgl_gt.ops.cuda.attention_kernels import destination_kernel, forward_kernel, source_kernel
from dgl_gt.ops.cuda.launch import Launch, packed
from dgl_gt.ops.cuda.merge import merge
from dgl_gt.ops.operands import Csr, Scoring, packed_rows


def forward(q: Tensor, k: Tensor, v: Tensor, rows: Csr, scoring: Scoring) -> tuple[Tensor, Tensor]:
    """The output ``[R, H, D]`` and the scores' float32 log-sum-exp ``[R, H]``. Both are zero for an empty row.

    Inputs are float32, bfloat16 or float16, and sums float32. Only the first call with a pattern waits for the device.
    """
    launch = _launch(rows, q)
    out, partial_out = launch.buffers(q.shape, q.dtype)
    lse, partial_lse = launch.buffers(q.shape[:2], torch.float32)
    results = {"out": out, "partial_out": partial_out, "lse": lse, "partial_lse": partial_lse}
    launch.run(forward_kernel, **_inputs(q, k, v, scoring), kinds=packed(rows.kinds), **results)
    merge(launch.hubs, out, partial_out, lse, partial_lse)
    return out, lse


def backward(
    grad: Tensor, out: Tensor, lse: Tensor, q: Tensor, k: Tensor, v: Tensor, rows: Csr, columns: Csr, scoring: Scoring
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of ``q``, ``k``, ``v`` and ``kind_scale`` (empty without kinds). ``columns`` is the transpose."""
    inputs = _inputs(q, k, v, scoring)
    inputs |= {"grad": grad.contiguous(), "lse": lse.contiguous(), "delta": lse.new_empty(lse.shape)}
    num_kinds = 0 if scoring.kind_scale is None else len(scoring.kind_scale)

    launch = _launch(rows, q)
    dq, partial_dq = launch.buffers(q.shape, q.dtype)
    partial_d_scale = lse.new_empty((launch.num_batches, num_kinds, *q.shape[1:]))
    results = {"dq": dq, "partial_dq": partial_dq, "partial_d_scale": partial_d_scale}
    sizes = {"K": num_kinds, "KINDS": triton.next_power_of_2(max(num_kinds, 1))}
    launch.run(destination_kernel, **inputs, kinds=packed(rows.kinds), out=out.contiguous(), **results, **sizes)
    merge(launch.hubs, dq, partial_dq)
    d_scale = partial_d_scale.sum(0) if num_kinds else lse.new_empty(0)
    del partial_dq, partial_d_scale, results

    launch = _launch(columns, q)
    dk, partial_dk = launch.buffers(k.shape, k.dtype)
    dv, partial_dv = launch.buffers(v.shape, v.dtype)
    results = {"dk": dk, "partial_dk": partial_dk, "dv": dv, "partial_dv": partial_dv}
    launch.run(source_kernel, **inputs, kinds=packed(columns.kinds), **results)
    merge(launch.hubs, dk, partial_dk)
    merge(launch.hubs, dv, partial_dv)
    return dq, dk, dv, d_scale


def _launch(pattern: Csr, q: Tensor) -> Launch:
    # Kinds take more registers: a tile of scales, and for their gradient a tile for each kind.
    return Launch(pattern.indptr, pattern.indices, q.shape[1], q.shape[2], half_tile=pattern.kinds is not None)


def _inputs(q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> dict[str, Tensor | float | None]:
    """The arguments that all three kernels take."""
    inputs: dict[str, Tensor | float | None] = {
        "kind_scale": packed(scoring.kind_scale),
        "clamp": float(scoring.clamp),
        "seed": scoring.seed if scoring.dropout > 0 else None,
        "threshold": round(scoring.dropout * 2**24),
        "gain": 1 / (1 - scoring.dropout) if scoring.dropout < 1 else 0.0,
    }
    for name, x in zip("qkv", map(packed_rows, (q, k, v)), strict=True):
        inputs |= {name: x, f"{name}_stride": x.stride(0)}
    return inputs
