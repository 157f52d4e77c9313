"""Fused sparse attention, forward and backward, with no tensor of size pairs x width."""

from typing import Any

import torch
from torch import Tensor

from dgl_gt.ops.cuda.attention_kernels import destination_kernel, forward_kernel, source_kernel
from dgl_gt.ops.cuda.launch import Launch, packed, padded
from dgl_gt.ops.cuda.merge import merge
from dgl_gt.ops.cuda.softmax import dropout_arguments
from dgl_gt.ops.operands import Csr, Scoring, packed_rows


def forward(q: Tensor, k: Tensor, v: Tensor, rows: Csr, scoring: Scoring) -> tuple[Tensor, Tensor]:
    """The output ``[R, H, D]`` and the scores' float32 log-sum-exp ``[R, H]``. Both are zero for an empty row.

    Inputs are float32, bfloat16 or float16, and sums float32. Only the first call with a pattern waits for the device.
    """
    launch, results = _launch(rows, q, scoring), dict[str, Any]()
    out = _result(launch, results, "out", q.shape, q.dtype)
    lse = _result(launch, results, "lse", q.shape[:2], torch.float32)
    mixed = _edge_result(launch, results, "mixed", q, scoring)
    launch.run(forward_kernel, **_inputs(q, k, v, scoring), **_pair_arrays(rows), **results)
    merge(launch.hubs, out, results["partial_out"], lse, results["partial_lse"])
    if mixed is not None and scoring.edge_maps is not None:
        merge(launch.hubs, mixed, results["partial_mixed"], lse, results["partial_lse"])
        out += _product("rhf,fhd->rhd", mixed, scoring.edge_maps[1])
    return out, lse


def backward(
    grad: Tensor, out: Tensor, lse: Tensor, q: Tensor, k: Tensor, v: Tensor, rows: Csr, columns: Csr, scoring: Scoring
) -> tuple[Tensor, ...]:
    """The gradients of ``q``, ``k``, ``v`` and ``scoring.learned`` (empty if absent). ``columns`` is the transpose."""
    inputs = _inputs(q, k, v, scoring)
    inputs |= {"grad": grad.contiguous(), "lse": lse.contiguous(), "delta": lse.new_empty(lse.shape)}
    inputs["edge_grad"] = _mapped(grad, scoring, 1)
    dq, *learned = _by_destination(inputs, grad, out, q, rows, scoring)

    launch, results = _launch(columns, q, scoring), dict[str, Any]()
    dk, dv = (_result(launch, results, name, k.shape, k.dtype) for name in ("dk", "dv"))
    launch.run(source_kernel, **inputs, **_pair_arrays(columns), **results)
    merge(launch.hubs, dk, results["partial_dk"])
    merge(launch.hubs, dv, results["partial_dv"])
    return dq, dk, dv, *(lse.new_empty(0) if x is None else x for x in learned)


def _by_destination(
    inputs: dict[str, Any], grad: Tensor, out: Tensor, q: Tensor, rows: Csr, scoring: Scoring
) -> tuple[Any, ...]:
    """The gradients of ``q`` and of ``scoring.learned``."""
    scales, bias, edges, maps = scoring.learned
    launch, results, num_kinds = _launch(rows, q, scoring), dict[str, Any](), 0 if scales is None else len(scales)
    dq = _result(launch, results, "dq", q.shape, q.dtype)
    by_score, by_weight = (_edge_result(launch, results, name, q, scoring) for name in ("by_score", "by_weight"))
    d_scale = None if scales is None else scales.new_empty((launch.num_batches, *scales.shape))
    d_bias, groups = None if bias is None else torch.zeros_like(bias), q.shape[1] // launch.tile["HEADS"]
    d_edges = None if edges is None else edges.new_zeros(len(edges), groups, edges.shape[1])
    results |= {"partial_d_scale": d_scale, "d_bias": d_bias, "partial_d_edges": d_edges}
    sizes = {"K": num_kinds, "KINDS": padded(num_kinds), "shared_slots": scoring.shared_slots}
    launch.run(destination_kernel, **inputs, **_pair_arrays(rows), out=out.contiguous(), **results, **sizes)
    merge(launch.hubs, dq, results["partial_dq"])
    d_maps = None
    if maps is not None and by_score is not None and by_weight is not None:
        merge(launch.hubs, by_score, results["partial_by_score"])
        merge(launch.hubs, by_weight, results["partial_by_weight"])
        dq += _product("rhf,fhd->rhd", by_score, maps[0])
        d_maps = torch.stack([_product("rhf,rhd->fhd", *pair) for pair in ((by_score, q), (by_weight, grad))])
    d_scale = None if d_scale is None else d_scale.sum(0)
    return dq, d_scale, d_bias, None if d_edges is None else d_edges.sum(1), d_maps


def _launch(pattern: Csr, q: Tensor, scoring: Scoring) -> Launch:
    _, heads, width = q.shape
    return Launch(pattern.indptr, pattern.indices, heads, width, pattern.kinds is not None, scoring.edge_width)


def _result(launch: Launch, results: dict[str, Any], name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A new output, which is entered in a kernel's ``results`` together with the room for its hubs."""
    results[name], results[f"partial_{name}"] = launch.buffers(shape, dtype)
    return results[name]


def _edge_result(launch: Launch, results: dict[str, Any], name: str, q: Tensor, scoring: Scoring) -> Tensor | None:
    """The same for one of shape ``[R, H, F]``, if there are edge features."""
    if scoring.edges is None:
        results.update({name: None, f"partial_{name}": None})
        return None
    return _result(launch, results, name, (*q.shape[:2], scoring.edge_width), torch.float32)


def _product(equation: str, a: Tensor, b: Tensor) -> Tensor:
    with torch.autocast(a.device.type, enabled=False):
        return torch.einsum(equation, a.float(), b.float()).contiguous()


def _mapped(x: Tensor, scoring: Scoring, which: int) -> Tensor | None:
    """Each head of ``x`` times the transpose of its map for keys (0) or values (1)."""
    return None if scoring.edge_maps is None else _product("rhd,fhd->rhf", x, scoring.edge_maps[which])


def _pair_arrays(pattern: Csr) -> dict[str, Tensor | None]:
    return {"kinds": packed(pattern.kinds), "slots": packed(pattern.slots)}


def _inputs(q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> dict[str, Tensor | float | None]:
    """The arguments that all three kernels take."""
    inputs: dict[str, Tensor | float | None] = {
        "kind_scale": packed(scoring.kind_scale),
        "bias": packed(scoring.bias),
        "edges": packed(scoring.edges),
        "edge_q": _mapped(q, scoring, 0),
        "F": scoring.edge_width,
        "EDGE": padded(scoring.edge_width),
        "clamp": float(scoring.clamp),
        **dropout_arguments(scoring.dropout, scoring.seed),
    }
    for name, x in zip("qkv", map(packed_rows, (q, k, v)), strict=True):
        inputs |= {name: x, f"{name}_stride": x.stride(0)}
    return inputs
