"""A pipeline's score on labelled data."""

import math
from typing import Any

from torch import Tensor

from dgl_gt import Dataset
from dgl_gt.data.dataset import Metric
from dgl_gt.tasks import metrics


def _score(data: Dataset, metric: Metric, outputs: Tensor) -> float | None:
    value = metrics.score(data.task, metric, outputs, data.labels)
    return None if math.isnan(value) else value


def report(data: Dataset, outputs: Tensor) -> dict[str, Any]:
    """Figures over the labelled rows of ``data``, each None where it is undefined.

    ``scores`` has every metric of the task, and ``majority`` has the same for always giving these rows' usual answer.
    """
    names = dict.fromkeys([data.metric, *metrics.METRICS[data.task]])
    constant = metrics.majority_outputs(data).expand_as(outputs)
    scores = {name: _score(data, name, outputs) for name in names}
    result: dict[str, Any] = {
        "metric": data.metric,
        "score": scores[data.metric],
        "labelled": int(data.labelled.sum()),
        "scores": scores,
        "majority": {name: _score(data, name, constant) for name in names},
    }
    if data.has_classes:
        result["classes"] = metrics.per_class(outputs, data.labels, data.class_names)
    return result
