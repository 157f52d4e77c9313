"""Standardising columns with statistics that are fitted once."""

import torch
from torch import Tensor, nn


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
            part = x[:, columns].double()
            mean = part.nanmean(0)
            std = (part - mean).square().nanmean(0).sqrt()
            flags = ((part == 0) | (part == 1)).all(0) & keep_flags
            self.mean[columns] = mean.nan_to_num().masked_fill(flags, 0).float()
            self.std[columns] = std.masked_fill(flags | ~(std > 1e-6 * mean.abs()), 1).float()

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def invert(self, x: Tensor) -> Tensor:
        """Back to the original units."""
        return x * self.std + self.mean
