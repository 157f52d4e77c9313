"""A pipeline's score on labelled data."""

import hashlib
import math
from typing import Any

from torch import Tensor

from dgl_gt import Dataset
from dgl_gt.graph.build import node_keys
from dgl_gt.tasks import metrics


def report(data: Dataset, outputs: Tensor) -> dict[str, Any]:
    """The metric over the labelled rows of ``data``, None where it is undefined, and figures for each class."""
    value = metrics.score(data.task, data.metric, outputs, data.labels)
    result: dict[str, Any] = {
        "metric": data.metric,
        "score": None if math.isnan(value) else value,
        "labelled": int(data.labelled.sum()),
    }
    if data.has_classes:
        result["classes"] = metrics.per_class(outputs, data.labels, data.class_names)
    return result


def fingerprint(data: Dataset, split: str) -> str:
    """A hash of all that this kind of split depends on."""
    digest = hashlib.sha256(node_keys(data.graph).numpy().tobytes())
    digest.update(data.labels.nan_to_num().numpy().tobytes())
    for each in data.splits if split.startswith("official") else ():
        for part in (each.train, each.val, each.test):
            digest.update(part.sort().values.numpy().tobytes() + b"|")
    return digest.hexdigest()[:32]
