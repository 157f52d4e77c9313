"""Muon (Jordan et al., 2024): momentum whose matrices are orthogonalised, so that all directions learn at one rate."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_GAIN = 0.4  # an update's root mean square, as a multiple of lr


def is_square(parameter: Tensor) -> bool:
    """Whether a parameter is one or more square matrices, as the maps between hidden layers are."""
    return parameter.ndim > 1 and parameter.shape[-1] == parameter.shape[-2] > 1


def orthogonalized(matrices: Tensor) -> Tensor:
    """``[B, n, n]`` with every singular value brought near 1, by five steps of a Newton-Schulz iteration."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """For parameters that are ``is_square``. Those of one size share each product."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        by_size = defaultdict(list)
        for parameter in parameters:
            by_size[parameter.shape[-1]].append(parameter)
        super().__init__([{"params": each} for each in by_size.values()], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters, size = group["params"], group["params"][0].shape[-1]
            parts = [(torch.zeros_like(p) if p.grad is None else p.grad).reshape(-1, size, size) for p in parameters]
            grads = torch.cat(parts).float()
            momentum = self.state[parameters[0]].setdefault("momentum", torch.zeros_like(grads))
            updates = orthogonalized(grads.lerp(momentum.lerp_(grads, 1 - _MOMENTUM), _MOMENTUM))
            pairs = zip(parameters, updates.split([part.shape[0] for part in parts]), strict=True)
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(parameters, [u.view_as(p) for p, u in pairs], alpha=-_GAIN * group["lr"] * size**0.5)
