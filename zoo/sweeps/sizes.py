"""What is known of a cell before any training: its graphs, and the score of always giving the same answer."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from dgl_gt import Dataset
from dgl_gt.summary import degree_summary
from dgl_gt.tasks import metrics
from zoo.runs.pipeline import Pipeline
from zoo.runs.protocols import Protocol
from zoo.runs.settings import Settings
from zoo.runs.training import Data, assemble, describe, skeleton_of


def _with_width(data: Dataset, width: int) -> Dataset:
    """Zero features that take no memory."""
    return replace(data, features=torch.zeros(1, width).expand(len(data.features), -1))


def stand_in(data: Data, model: str, options: dict[str, Any], protocol: Protocol) -> tuple[Pipeline, Dataset]:
    """An untrained pipeline and its training graph, with blank features of the width that its model reads."""
    shaped, sample = skeleton_of(data), protocol.sample()
    if not isinstance(data, Dataset) and (encoding := data.fit(sample.nodes)).columns:
        shaped = _with_width(shaped, encoding.width)
    pipeline = assemble(model, options, describe(shaped, protocol.settings))
    return pipeline, _with_width(protocol.training(sample).cut(protocol.data), pipeline.preprocess.width)


def majority_score(data: Dataset, train_labels: torch.Tensor, test_labels: torch.Tensor) -> float | None:
    """The score of always answering the training labels' most frequent class, or for regression their mean."""
    if data.has_classes:
        counts = train_labels[train_labels >= 0].bincount(minlength=data.num_classes)
        answer = F.one_hot(counts.argmax(), data.num_classes).float()
    else:
        answer = (train_labels.nanmean(0) - 0.5 * (data.task == "multilabel")).nan_to_num()
    value = metrics.score(data.task, data.metric, answer.expand(len(test_labels), -1), test_labels)
    return None if math.isnan(value) else value


def graph_facts(data: Dataset, settings: Settings, seed: int, train: list[float], test: list[float]) -> dict[Any, Any]:
    """The columns of ``results.csv`` that all models share, by ``(seed, train fraction, test fraction)``."""

    def summary(prefix: str, part: Dataset) -> tuple[dict[str, Any], torch.Tensor]:
        figures = {**degree_summary(part.graph), "labelled": int(part.labelled.sum())}
        return {f"{prefix}_{name}": value for name, value in figures.items()}, part.labels[part.labelled]

    protocol = Protocol(data, replace(settings, seed=seed))
    tested = {fraction: summary("test", protocol.test(fraction).cut(protocol.data)) for fraction in test}
    facts = {}
    for fraction in train:
        protocol = Protocol(data, replace(settings, seed=seed, fraction=fraction), protocol.split)
        trained, labels = summary("train", protocol.training(protocol.sample()).cut(protocol.data))
        for test_fraction, (figures, test_labels) in tested.items():
            majority = majority_score(data, labels, test_labels)
            facts[seed, fraction, test_fraction] = {"majority_score": majority, **trained, **figures}
    return facts
