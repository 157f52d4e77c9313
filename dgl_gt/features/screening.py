"""Turning down input columns that show no sign of bearing on the label."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_gt.data.dataset import Dataset

_FLOOR = 0.03  # a column may still matter in combination with others
_NOISE, _SIGNAL = 2.0, 4.0  # z-scores
_ENOUGH_ROWS = 2**16


def relevance(x: Tensor, sample: Dataset) -> Tensor:
    """A weight up to 1 for each column of ``x``, which has a row for each of the sample's labels.

    It rises with the significance of a chi-squared test that the column is uncorrelated with the labels.
    """
    rows = sample.labelled.nonzero()[:, 0]
    rows = rows[:: 1 + len(rows) // _ENOUGH_ROWS]
    x, labels = x[rows].double(), sample.labels[rows]
    targets = (F.one_hot(labels) if sample.has_classes else labels).double()
    shares = 1 - targets.mean(0) if sample.has_classes else torch.ones(targets.shape[1]).double()
    x, targets = (F.normalize((m - m.nanmean(0)).nan_to_num(), dim=0) for m in (x, targets))
    freedom = (shares * targets.square().sum(0)).sum().clamp(min=1)
    statistic = len(x) * (x.T @ targets).square() @ shares
    spread = 2 / (9 * freedom)
    z = ((statistic / freedom) ** (1 / 3) - 1 + spread) / spread.sqrt()  # Wilson and Hilferty's approximation
    return ((z - _NOISE) / (_SIGNAL - _NOISE)).clamp(_FLOOR, 1).float()
