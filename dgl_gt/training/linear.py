"""Linear models on sparse rows, for every kind of label."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from dgl_gt.data.dataset import Dataset
from dgl_gt.features.sparse import SparseRows
from dgl_gt.ops import propagate
from dgl_gt.tasks import metrics

_PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)  # on the squared weights, beside the sum of the losses
_STEPS = 60


def penalty_path(rows: SparseRows, width: int, data: Dataset) -> Iterator[tuple[Tensor, Tensor]]:
    """The weights ``[width, num_classes]`` and the bias at ever lower penalties, each by L-BFGS from the one before."""
    used, places = rows.indices.unique(return_inverse=True)
    pattern = rows._replace(indices=places).pattern()
    count = int((data.labelled if data.has_classes else ~data.labels.isnan()).sum())
    weight = torch.zeros(len(used), data.num_classes, requires_grad=True)
    bias = torch.zeros(data.num_classes, requires_grad=True)

    def objective(penalty: float) -> Tensor:
        weight.grad = bias.grad = None
        loss = metrics.loss(data.task, propagate(pattern, weight) + bias, data.labels)
        (total := loss + penalty / count * weight.square().sum()).backward()
        return total.detach()

    for penalty in _PENALTIES:
        solver = torch.optim.LBFGS([weight, bias], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe")
        solver.step(partial(objective, penalty))
        yield torch.zeros(width, data.num_classes).index_copy_(0, used, weight.detach()), bias.detach().clone()
