"""Columns with heavy tails, such as amounts and counts, as normal scores."""

import torch
from torch import Tensor, nn

_KNOTS = 255
_MOST_COLUMNS, _LEAST_VALUES = 32, 16
_HEAVY = 1.5  # a standard deviation, over that of a normal distribution with the same middle 68%


class Ranks(nn.Module):
    """Maps features to the normal score of the rank in each of ``count`` columns.

    Standardising leaves nearly all of such a column's values in a sliver of its range.
    """

    columns: Tensor
    knots: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("knots", torch.zeros(count, _KNOTS))

    @classmethod
    def fitted(cls, x: Tensor) -> "Ranks | None":
        """For the heaviest tails among these rows' columns, if any are heavy."""
        knots = x.T.sort().values[:, ((torch.arange(_KNOTS) + 0.5) * len(x) / _KNOTS).long()]
        middle = (knots[:, round(0.84 * _KNOTS)] - knots[:, round(0.16 * _KNOTS)]) / 2
        excess = (x.std(0, correction=0) / middle).where((knots.diff() > 0).sum(1) >= _LEAST_VALUES, 0)
        if not (count := min(int((excess > _HEAVY).sum()), _MOST_COLUMNS)):
            return None
        self = cls(count)
        self.columns.copy_(excess.topk(count).indices)
        self.knots.copy_(knots[self.columns])
        return self

    def forward(self, x: Tensor) -> Tensor:
        values = x.detach().T[self.columns].to(self.knots).contiguous()
        twice = torch.searchsorted(self.knots, values) + torch.searchsorted(self.knots, values, right=True)
        return torch.special.ndtri((twice.T + 1) / (2 * _KNOTS + 2))
