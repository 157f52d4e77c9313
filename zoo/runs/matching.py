"""Matching new data to what a saved pipeline was trained on."""

import os
from dataclasses import replace

import torch
from torch import nn

from dgl_gt import Dataset
from dgl_gt.summary import degree_summary
from dgl_gt_datasets import TableEncoding
from zoo.runs import checkpoint
from zoo.runs.pipeline import Description, Pipeline
from zoo.runs.training import Data, skeleton_of

Saved = Pipeline | str | os.PathLike[str]
_FAR = 2.0  # a ratio of mean degrees


def pipeline_of(saved: Saved) -> Pipeline:
    """The pipeline itself, or the one in a run's folder or file."""
    model = saved if isinstance(saved, nn.Module) else checkpoint.load(saved)
    if not isinstance(model, Pipeline):
        raise ValueError("this is a bare model, with no task or preprocessing. Run it with dgl_gt.inference.infer.")
    return model


def encoding_of(trained: Description) -> TableEncoding:
    """How tables become this pipeline's features."""
    if trained.tables is not None:
        return TableEncoding.from_json(trained.tables)
    if not trained.featureless:
        raise ValueError("the model was not trained on tables, so its features have no column names to match.")
    names = tuple(trained.class_names or map(str, range(trained.num_classes)))
    return TableEncoding((), trained.task, trained.metric, names, names, {})


def matched(trained: Description, data: Data, labels: bool) -> tuple[Dataset, list[str]]:
    """The data with the pipeline's features and, with ``labels``, its classes; and notes on what differs."""
    if (level := skeleton_of(data).level) != trained.level:
        raise ValueError(f"the model predicts for each {trained.level}, but this data has a row for each {level}.")
    notes: list[str] = []
    if not isinstance(data, Dataset):
        encoded, notes = data.encode(encoding_of(trained), labels=labels)
        notes, data = [*data.notes, *notes], encoded
    elif trained.featureless:
        data = replace(data, features=torch.ones(data.graph.num_nodes(), 1))
    elif trained.tables is not None and data.name != "tables":
        raise ValueError(f"the model was trained on tables, whose columns {data.name} lacks. Give it tables.")
    if labels:
        data = _with_trained_classes(trained, data)
    degree = degree_summary(data.graph)["mean_degree"]
    if (usual := trained.mean_degree) is not None and max(degree, usual) > _FAR * min(degree, usual):
        notes.append(
            f"The mean degree is {degree:.3g} here and was {usual:.3g} in training, so predictions may be worse than "
            "the test score suggests. Train on a sample of this graph, under the protocol 'full'."
        )
    return data, notes


def _with_trained_classes(trained: Description, data: Dataset) -> Dataset:
    names = tuple(trained.class_names)
    if data.has_classes and data.class_names and data.class_names != names and set(data.class_names) <= set(names):
        index = torch.tensor([*map(names.index, data.class_names), -1])
        data = replace(data, labels=index[data.labels], class_names=names, num_classes=len(names), task=trained.task)
    renamed = bool(names and data.class_names) and data.class_names != names
    if renamed or (data.task, data.num_classes) != (trained.task, trained.num_classes):
        raise ValueError(
            f"the model's task is {trained.task} with the outputs {list(names[:10]) or trained.num_classes}, but "
            f"that of {data.name} is {data.task} with {list(data.class_names[:10]) or data.num_classes}."
        )
    return replace(data, metric=trained.metric)
