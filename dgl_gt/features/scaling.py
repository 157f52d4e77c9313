"""Standardising columns with statistics that are fitted once."""

import numpy as np
import torch
from torch import Tensor, nn


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The float64 mean and standard deviation of each column's finite values. The latter is 0 if they are all equal."""
    finite = np.isfinite(values)
    values, counts = np.where(finite, values, 0).astype(np.float64, copy=False), finite.sum(0).clip(min=1)
    unit = np.abs(values).max(0, initial=1e-300)  # keeps the squares in range, and makes equal values exactly 1 or -1
    values /= unit
    mean = values.sum(0) / counts
    values -= mean
    return mean * unit, np.sqrt(np.square(values, out=values).sum(0, where=finite) / counts) * unit


class Scaler(nn.Module):
    """``(x - mean) / std`` for each column; the identity until it is fitted."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, x: Tensor, keep_flags: bool = True) -> None:
        """Fit on rows ``[n, width]``, skipping NaN.

        With ``keep_flags``, columns of only 0 and 1 stay as they are, since a rare flag would otherwise become huge.
        """
        for columns in torch.arange(x.shape[1]).split(32):
            part = x[:, columns].detach().cpu()
            mean, std = map(torch.from_numpy, moments(part.numpy()))
            flags = ((part == 0) | (part == 1)).all(0) & keep_flags
            self.mean[columns] = mean.masked_fill(flags, 0).to(self.mean)
            self.std[columns] = std.masked_fill(flags | (std <= 1e-6 * mean.abs()), 1).to(self.std)

    @property
    def is_identity(self) -> bool:
        return not (self.mean.any() or (self.std != 1).any())

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def invert(self, x: Tensor) -> Tensor:
        """Back to the original units."""
        return x * self.std + self.mean
