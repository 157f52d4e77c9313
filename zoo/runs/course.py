"""What a run trains, one model after the other, and how each is validated."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt import Dataset
from dgl_gt._runtime.devices import device_of
from dgl_gt.inference import infer
from dgl_gt.tasks import task_of
from dgl_gt.training import Schedule, Validation
from zoo.runs.fitting import build_like
from zoo.runs.run import Run


class Lesson(NamedTuple):
    """An untrained model, with the arguments of ``fit`` that are its own."""

    model: nn.Module
    validate: Callable[[], Validation]
    schedule: Schedule
    epochs: Iterator[Any] | None = None


class Course:
    """Networks on two graphs whose features are as they read them."""

    def __init__(self, run: Run, training: Dataset, validation: Dataset) -> None:
        self.run, self.training, self.validation, self.settings = run, training, validation, run.protocol.settings
        self.limits: dict[str, Any] = {"precision": self.settings.precision, "max_hours": self.settings.max_hours}

    def __len__(self) -> int:
        return self.settings.members

    def __iter__(self) -> Iterator[Lesson]:
        """The caller trains each model before it asks for the next."""
        first, data = self.run.pipeline.model, self.validation
        for number in range(len(self)):
            model = build_like(first).to(device_of(first)) if number else first
            validate = functools.partial(self.validate, [model], data, data.features, data.edge_features)
            yield Lesson(model, validate, self.settings)

    def enrol(self, model: nn.Module) -> None:
        """Make a lesson's model part of the pipeline."""
        if model is not self.run.pipeline.model:
            self.run.pipeline.others.append(model)

    def finish(self) -> None:
        """Once all models are trained, choose what is left to choose, and score them together."""
        pipeline, data = self.run.pipeline, self.validation
        if pipeline.others:
            found = self.validate([pipeline.model, *pipeline.others], data, data.features, data.edge_features)
            self.run.metrics["val"] = found.score

    def validate(self, models: list[nn.Module], data: Dataset, inputs: Any, edges: Tensor | None = None) -> Validation:
        """Of the mean of these models' outputs."""
        task, targets = task_of(data), self.run.pipeline.targets
        outputs = torch.stack([infer(model, data.graph, inputs, edges, **self.limits).outputs for model in models])
        outputs = targets.invert(outputs.mean(0).to(targets.mean)).cpu()
        scored, labels = outputs.double(), data.labels
        if data.task == "regression":  # in the units of the training loss
            scored, labels = (x / targets.std.cpu() for x in (scored, labels))
        return Validation(task.score(self.run.pipeline.decisions(outputs)), float(task.loss(scored, labels)))
