"""What a run trains, one model after the other, and how each is validated."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt import Dataset
from dgl_gt._runtime.devices import device_of
from dgl_gt.features.fragments import BUCKETS, Fragments
from dgl_gt.inference import infer
from dgl_gt.tasks import task_of
from dgl_gt.training import Schedule, Validation
from dgl_gt.training.linear import penalty_path
from zoo.runs.fitting import build_like
from zoo.runs.run import Run

SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # that a blend may give to its second model
_DECAYS = (0.5, 1.0)  # small fragments decide a bulk property, and large ones what a molecule binds to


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
        return self.judge(self.outputs(models, data, inputs, edges), data)

    def outputs(self, models: list[nn.Module], data: Dataset, inputs: Any, edges: Tensor | None) -> Tensor:
        return torch.stack([infer(model, data.graph, inputs, edges, **self.limits).outputs for model in models]).mean(0)

    def judge(self, outputs: Tensor, data: Dataset) -> Validation:
        """Of outputs in the units of training."""
        task, targets = task_of(data), self.run.pipeline.targets
        outputs = targets.invert(outputs.to(targets.mean)).cpu()
        scored, labels = outputs.double(), data.labels
        if data.task == "regression":  # in the units of the training loss
            scored, labels = (x / targets.std.cpu() for x in (scored, labels))
        return Validation(task.score(self.run.pipeline.decisions(outputs)), float(task.loss(scored, labels)))


class WithFragments(Course):
    """Networks on a set of graphs, blended with a linear model on fragments if that validates better."""

    def _candidates(self, fragments: Fragments) -> Iterator[tuple[float, Tensor, dict[str, Tensor]]]:
        """Validation losses with their outputs and weights: for each decay, at lower penalties while that helps."""
        prior = self.run.pipeline.targets.mean.cpu() * self.settings.class_weights
        for decay in _DECAYS:
            parts, least = (self.training, self.validation), math.inf
            trained, validated = (fragments.fingerprints(x.graph, x.features, x.edge_features, decay) for x in parts)
            for weight, bias in penalty_path(trained, BUCKETS, self.training):
                loss = self.judge(outputs := validated.times(weight) + bias - prior, self.validation).loss
                yield loss, outputs, {"weight": weight, "bias": bias - prior, "decay": torch.tensor(decay)}
                if loss > (least := min(least, loss)):
                    break

    def finish(self) -> None:
        pipeline, data, fragments = self.run.pipeline, self.validation, self.run.pipeline.new_fragments()
        fragments.find_flags(self.training.features, self.training.edge_features)
        _, own, weights = min(self._candidates(fragments), key=lambda each: each[0])
        fragments.load_state_dict(weights, strict=False)
        plain = self.outputs([pipeline.model, *pipeline.others], data, data.features, data.edge_features)
        found = {share: self.judge(plain.lerp(own, share), data) for share in SHARES}
        if share := min(found, key=lambda share: found[share].loss):
            pipeline.fragments, pipeline.blends["graph"] = fragments.to(device_of(pipeline)), share
        self.run.metrics["val"] = found[share].score
