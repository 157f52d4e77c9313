"""AdamW and Muon. Torch's own optimisers import its compiler, which takes longer than many a run."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.adamw import adamw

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


class AdamW:
    """Torch's fused update, with its default settings. A parameter without a gradient stays as it is."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        self.weight_decay = weight_decay
        self.states = [(p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(()).float()) for p in parameters]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        if states := [(p, p.grad, *state) for p, *state in self.states if p.grad is not None]:
            parameters, grads, means, squares, steps = map(list, zip(*states, strict=True))
            rates = {"lr": lr, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": self.weight_decay}
            adamw(parameters, grads, means, squares, [], steps, fused=True, amsgrad=False, maximize=False, **rates)  # type: ignore[arg-type]


class Muon:
    """Momentum whose matrices are orthogonalised, so that all directions learn at one rate (Jordan et al., 2024).

    For parameters that are ``is_square``. Those of one size share each product.
    """

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        self.weight_decay, self.by_size = weight_decay, defaultdict[int, list[Tensor]](list)
        for parameter in parameters:
            self.by_size[parameter.shape[-1]].append(parameter)
        self.momenta: dict[int, Tensor] = {}

    @torch.no_grad()
    def step(self, lr: float) -> None:
        for size, parameters in self.by_size.items():
            parts = [(torch.zeros_like(p) if p.grad is None else p.grad).reshape(-1, size, size) for p in parameters]
            grads = torch.cat(parts).float()
            momentum = self.momenta.setdefault(size, torch.zeros_like(grads))
            updates = orthogonalized(grads.lerp(momentum.lerp_(grads, 1 - _MOMENTUM), _MOMENTUM))
            pairs = zip(parameters, updates.split([part.shape[0] for part in parts]), strict=True)
            torch._foreach_mul_(parameters, 1 - lr * self.weight_decay)
            torch._foreach_add_(parameters, [u.view_as(p) for p, u in pairs], alpha=-_GAIN * lr * size**0.5)
