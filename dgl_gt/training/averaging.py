"""A running average of a model's weights."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

_RECENCY = 5  # step t counts as t to the power of this less one, so the average follows about the last fifth of a run


class WeightAverage:
    """Polynomial-decay averaging (Shamir and Zhang, 2013), which needs no horizon and so suits early stopping."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters, self.steps = parameters, 0
        self.average = [parameter.detach().clone() for parameter in parameters]

    @torch.no_grad()
    def update(self) -> None:
        """Call after each step."""
        self.steps += 1
        if self.parameters:
            torch._foreach_lerp_(self.average, self.parameters, _RECENCY / (self.steps + _RECENCY - 1))

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Let the model hold the average meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for average, parameter in zip(self.average, self.parameters, strict=True):
            average.data, parameter.data = parameter.data, average.data
