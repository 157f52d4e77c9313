"""What a run trains, one model after the other, and how each is validated."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from dgl_gt import Dataset
from dgl_gt.inference import infer
from dgl_gt.tasks import task_of
from dgl_gt.training import Schedule, Validation
from zoo.runs.run import Run


class Lesson(NamedTuple):
    """An untrained model, with the arguments of ``fit`` that are its own."""

    model: nn.Module
    validate: Callable[[], Validation]
    schedule: Schedule
    epochs: Iterator[Any] | None = None


class Course:
    """One network, on two graphs whose features are as it reads them."""

    def __init__(self, run: Run, training: Dataset, validation: Dataset) -> None:
        self.run, self.training, self.validation, self.settings = run, training, validation, run.protocol.settings
        self.limits: dict[str, Any] = {"precision": self.settings.precision, "max_hours": self.settings.max_hours}

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Lesson]:
        """The caller trains each model before it asks for the next."""
        model, data = self.run.pipeline.model, self.validation
        yield Lesson(
            model, functools.partial(self.validate, model, data, data.features, data.edge_features), self.settings
        )

    def enrol(self, model: nn.Module) -> None:
        """Make a lesson's model part of the pipeline."""

    def finish(self) -> None:
        """Whatever is left to choose once all models are trained."""

    def validate(self, model: nn.Module, data: Dataset, inputs: Any, edges: Tensor | None = None) -> Validation:
        task, targets = task_of(data), self.run.pipeline.targets
        outputs = targets.invert(infer(model, data.graph, inputs, edges, **self.limits).outputs.to(targets.mean)).cpu()
        scored, labels = outputs.double(), data.labels
        if data.task == "regression":  # in the units of the training loss
            scored, labels = (x / targets.std.cpu() for x in (scored, labels))
        return Validation(task.score(self.run.pipeline.decisions(outputs)), float(task.loss(scored, labels)))
