"""Each op in plain torch, for any device and float type. These define what the kernels compute."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_gt.graph.pattern import Pattern

_LOW = 2**32 - 1


def _mix(x: Tensor) -> Tensor:
    x = x & _LOW
    x = (x ^ (x >> 16)) * 0x21F0AAAD & _LOW
    x = (x ^ (x >> 15)) * 0x735A2D97 & _LOW
    return x ^ (x >> 15)


def keep_mask(seed: Tensor | int, rows: Tensor, columns: Tensor, dropout: float) -> Tensor:
    """Whether dropout keeps each entry: a hash of its place, so a backward pass can recompute it in any order."""
    bits = _mix(_mix(seed + rows * 0x9E3779B1) + columns * 0x85EBCA6B)
    return (bits >> 8) >= round(dropout * 2**24)


def propagate(pattern: Pattern, x: Tensor) -> Tensor:
    """``y_i = sum_j w_ij x_j``."""
    pattern = pattern.to(x.device)
    source, target = pattern.edges()
    messages = x[source]
    if pattern.weights is not None:
        messages = messages * pattern.weights.to(x.dtype).view(-1, *[1] * (x.ndim - 1))
    return x.new_zeros(pattern.num_rows, *x.shape[1:]).index_add(0, target, messages)


def by_row(x: Tensor, factors: Tensor | None) -> Tensor:
    """Each row of ``x`` times its factor, if there are any."""
    return x if factors is None else (x * factors.view(-1, *[1] * (x.ndim - 1))).to(x.dtype)


def scaled(
    product: Callable[[Tensor], Tensor], x: Tensor, left: Tensor | None, right: Tensor | None, add: Tensor | None
) -> Tensor:
    """``left * product(right * x) + add``."""
    y = by_row(product(by_row(x, right)), left)
    return y if add is None else (y + add).to(y.dtype)


def _pair_rows(pattern: Pattern, table: Tensor) -> Tensor:
    """The row of a table that each pair reads. Shared rows are constants."""
    if pattern.slots is None:
        return table
    rows = table[pattern.slots.long()]
    return rows.where((pattern.slots >= pattern.shared_slots)[:, None], rows.detach()) if pattern.shared_slots else rows


def attention_weights(
    pattern: Pattern,
    q: Tensor,
    k: Tensor,
    kind_scale: Tensor | None = None,
    clamp: float = math.inf,
    bias: Tensor | None = None,
    edge_features: Tensor | None = None,
    edge_maps: Tensor | None = None,
) -> Tensor:
    """The softmax of the scores within each row, ``[pairs, H]``."""
    pattern = pattern.to(q.device)
    source, target = pattern.edges()
    keys = k[source]
    if kind_scale is not None and pattern.kinds is not None:
        keys = keys * kind_scale[pattern.kinds.long()]
    if edge_features is not None and edge_maps is not None:
        keys = keys + torch.einsum("pf,fhd->phd", _pair_rows(pattern, edge_features), edge_maps[0])
    scores = (q[target] * keys).sum(-1) * q.shape[-1] ** -0.5
    scores = (scores if bias is None else scores + _pair_rows(pattern, bias)).clamp(-clamp, clamp)
    rows = target[:, None].expand_as(scores)
    top = scores.new_zeros(q.shape[:2]).scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    weights = (scores - top[target]).exp()
    return weights / torch.zeros_like(top).index_add(0, target, weights)[target]


def sparse_attention(
    pattern: Pattern,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kind_scale: Tensor | None = None,
    clamp: float = math.inf,
    dropout: float = 0.0,
    seed: Tensor | int = 0,
    bias: Tensor | None = None,
    edge_features: Tensor | None = None,
    edge_maps: Tensor | None = None,
) -> Tensor:
    """Softmax attention over a pattern, by gathering and scattering tensors of size pairs x width."""
    pattern = pattern.to(q.device)
    source, target = pattern.edges()
    weights, values = attention_weights(pattern, q, k, kind_scale, clamp, bias, edge_features, edge_maps), v[source]
    if edge_features is not None and edge_maps is not None:
        values = values + torch.einsum("pf,fhd->phd", _pair_rows(pattern, edge_features), edge_maps[1])
    if dropout:
        columns = source[:, None] * q.shape[1] + torch.arange(q.shape[1], device=q.device)
        weights = weights * keep_mask(seed, target[:, None], columns, dropout) / (1 - dropout)
    return q.new_zeros(q.shape).index_add(0, target, weights[..., None] * values)


def rectified_sum(pattern: Pattern, x: Tensor, edge_features: Tensor, edge_map: Tensor) -> Tensor:
    """``y_i = sum_j w_ij relu(x_j + e_ij W)``."""
    pattern = pattern.to(x.device)
    source, target = pattern.edges()
    messages = (x[source] + _pair_rows(pattern, edge_features) @ edge_map).relu()
    if pattern.weights is not None:
        messages = messages * pattern.weights[:, None]
    return x.new_zeros(pattern.num_rows, x.shape[1]).index_add(0, target, messages.to(x.dtype))


def dense_attention(sizes: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention within each graph of a batch, through its full matrix of scores."""
    outputs = []
    for queries, keys, values in zip(*(x.split(sizes.tolist()) for x in (q, k, v)), strict=True):
        scores = torch.einsum("ihd,jhd->hij", queries, keys) * q.shape[-1] ** -0.5
        outputs.append(torch.einsum("hij,jhd->ihd", scores.softmax(-1), values))
    return torch.cat(outputs)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, add: Tensor | None = None) -> Tensor:
    """``x W^T + bias + add``."""
    y = F.linear(x, weight, bias)
    return y if add is None else y + add


def rowwise(
    x: Tensor, norm: tuple[Tensor, Tensor] | None, relu: bool, dropout: float, add: Tensor | None = None
) -> Tensor:
    """``dropout(relu(layer_norm(x))) + add``, each stage optional."""
    if norm is not None:
        x = F.layer_norm(x, x.shape[-1:], *norm)
    if relu:
        x = x.relu()
    if dropout:
        x = F.dropout(x, dropout)
    return x if add is None else x + add


def rowwise_kept(x: Tensor, out: Tensor, scale: Tensor | None, relu: bool, add: Tensor | None) -> Tensor | None:
    """What a kernel's backward pass reads as ``x``.

    Without a norm or a residual, the output shows where ReLU was active, and the next layer keeps it anyway.
    """
    return x if scale is not None or (relu and add is not None) else out if relu else None


def rowwise_gradients(
    grad: Tensor, x: Tensor | None, scale: Tensor | None, shift: Tensor | None, relu: bool
) -> tuple[Tensor | None, ...]:
    """Those of ``relu(layer_norm(x))``, recorded for a second derivative. Without a norm, only signs of ``x`` count."""
    if scale is None:
        return grad if x is None else grad * (x > 0), None, None
    return torch.func.vjp(lambda x, *norm: rowwise(x, norm, relu, 0.0), x, scale, shift)[1](grad)
