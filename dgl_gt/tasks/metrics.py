"""Losses and scores. Both skip missing labels."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_gt.data.dataset import Dataset, Metric, Task

METRICS: dict[Task, tuple[Metric, ...]] = {  # the usual one comes first
    "binary": ("accuracy", "balanced-accuracy", "macro-f1", "roc-auc", "average-precision"),
    "multiclass": ("accuracy", "balanced-accuracy", "macro-f1"),
    "multilabel": ("roc-auc", "average-precision", "accuracy"),
    "regression": ("rmse", "mae"),
}
_RARE = 0.4  # of an even share: with two classes, a fifth of the rows


def default_metric(task: Task, labels: Tensor) -> Metric:
    """The metric for a user's labels. Accuracy would hide a rare class, so there it is a ranking or balanced one."""
    if task in ("binary", "multiclass"):
        counts = labels[labels >= 0].unique(return_counts=True)[1].double()
        if (counts < _RARE * counts.mean()).any():
            return "roc-auc" if task == "binary" else "macro-f1"
    return METRICS[task][0]


def higher_is_better(metric: Metric) -> bool:
    """False for errors."""
    return metric not in ("rmse", "mae")


def loss(task: Task, outputs: Tensor, labels: Tensor, absolute: bool = False) -> Tensor:
    """The mean cross-entropy, or for regression the mean squared or ``absolute`` error."""
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    if task in ("binary", "multiclass"):
        return F.cross_entropy(outputs, labels, ignore_index=-1)
    known = ~labels.isnan()
    error: Any = F.l1_loss if absolute else F.mse_loss
    function = error if task == "regression" else F.binary_cross_entropy_with_logits
    errors = function(outputs.where(known, 0), labels.to(outputs.dtype).where(known, 0), reduction="none")
    return errors.where(known, 0).sum() / known.sum()  # picking out the rows would wait for a GPU


def prior_logits(data: Dataset) -> Tensor:
    """The logits ``[num_classes]`` of the labels' frequencies.

    A model that is trained with them added to its outputs weighs all classes equally, while the sum stays calibrated
    (logit adjustment; Menon et al., 2021).
    """
    if data.task == "regression":
        raise ValueError("class_weights needs classes, but the task is regression.")
    if data.task == "multilabel":
        return ((data.labels == 1).sum(0).clamp(min=1) / (data.labels == 0).sum(0).clamp(min=1)).log()
    return torch.bincount(data.labels[data.labelled], minlength=data.num_classes).clamp(min=1).log().log_softmax(0)


def probabilities(task: Task, outputs: Tensor) -> Tensor:
    """A probability a class from logits."""
    return outputs.sigmoid() if task == "multilabel" else outputs.softmax(1)


def score(task: Task, metric: Metric, outputs: Tensor, labels: Tensor, positive_class: int | None = None) -> float:
    """The metric over the labelled rows, averaged over label columns as OGB does. NaN where it is undefined."""
    outputs, labels = outputs.double().cpu(), labels.cpu()
    if task in ("binary", "multiclass"):
        outputs, labels = outputs[labels >= 0], labels[labels >= 0]
        if metric in ("accuracy", "balanced-accuracy", "macro-f1"):
            return _class_score(metric, outputs, labels)
        outputs = outputs.log_softmax(1)
        ranked = [int(positive_class != 0)] if task == "binary" else slice(None)  # each against the rest
        outputs, labels = outputs[:, ranked], F.one_hot(labels, outputs.shape[1])[:, ranked]
    columns = [(out[~true.isnan()], true[~true.isnan()]) for out, true in zip(outputs.T, labels.T, strict=True)]
    scores = [value for column in columns if not math.isnan(value := _column_score(metric, *column))]
    return sum(scores) / len(scores) if scores else math.nan


def _class_score(metric: Metric, outputs: Tensor, labels: Tensor) -> float:
    """Balanced accuracy is the mean recall. It and macro F1 average over the classes that the labels hold."""
    if metric == "accuracy" or not len(labels):
        return float((outputs.argmax(1) == labels).double().mean())
    support, _, recall, f1 = _class_figures(outputs, labels)
    return float((f1 if metric == "macro-f1" else recall)[support > 0].mean())


def _class_figures(outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each class's support, precision, recall and F1, with NaN for a share of nothing."""
    answers = outputs.argmax(1)
    parts = labels, answers, labels[answers == labels]
    support, answered, right = (part.bincount(minlength=outputs.shape[1]).double() for part in parts)
    return support, right / answered, right / support, 2 * right / (support + answered)


def _column_score(metric: Metric, outputs: Tensor, labels: Tensor) -> float:
    if metric == "accuracy":
        return float(((outputs > 0) == labels.bool()).double().mean())
    if metric == "rmse":
        return float((outputs - labels).square().mean().sqrt())
    if metric == "mae":
        return float((outputs - labels).abs().mean())
    if labels.all() or not labels.any() or not outputs.isfinite().all():
        return math.nan
    from sklearn.metrics import average_precision_score, roc_auc_score

    return float((roc_auc_score if metric == "roc-auc" else average_precision_score)(labels.numpy(), outputs.numpy()))


def per_class(outputs: Tensor, labels: Tensor, names: tuple[str, ...]) -> list[dict[str, Any]]:
    """Each class's support, precision, recall and F1. A share of nothing is None."""
    if not (known := labels >= 0).any():
        return []
    support, *found = _class_figures(outputs[known], labels[known])
    shares = ([None if math.isnan(share) else share for share in column.tolist()] for column in found)
    rows = zip(names or map(str, range(len(support))), map(int, support), *shares, strict=True)
    return [dict(zip(("class", "support", "precision", "recall", "f1"), row, strict=True)) for row in rows]
