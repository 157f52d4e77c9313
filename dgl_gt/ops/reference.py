"""Each op in plain torch, for any device and float type. These define what the kernels compute."""

import math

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


def sparse_attention(
    pattern: Pattern,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kind_scale: Tensor | None = None,
    clamp: float = math.inf,
    dropout: float = 0.0,
    seed: Tensor | int = 0,
) -> Tensor:
    """Softmax attention over a pattern, by gathering and scattering tensors of size pairs x width."""
    pattern = pattern.to(q.device)
    source, target = pattern.edges()
    products = q[target] * k[source]
    if kind_scale is not None and pattern.kinds is not None:
        products = products * kind_scale[pattern.kinds.long()]
    scores = (products.sum(-1) * q.shape[-1] ** -0.5).clamp(-clamp, clamp)
    rows = target[:, None].expand_as(scores)
    top = scores.new_zeros(q.shape[:2]).scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    weights = (scores - top[target]).exp()
    weights = weights / torch.zeros_like(top).index_add(0, target, weights)[target]
    if dropout:
        columns = source[:, None] * q.shape[1] + torch.arange(q.shape[1], device=q.device)
        weights = weights * keep_mask(seed, rows, columns, dropout) / (1 - dropout)
    return q.new_zeros(q.shape).index_add(0, target, weights[..., None] * v[source])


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
