"""From data and a model's name to a trained ``Pipeline``."""

import dataclasses
import math
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from dgl_gt import Dataset, Split
from dgl_gt._runtime.devices import resolve_device
from dgl_gt._runtime.jit import clock
from dgl_gt.inference import check_duration, check_feasible
from dgl_gt.summary import class_counts, degree_summary
from dgl_gt.tasks import metrics
from dgl_gt.training import History, Validation, fit
from zoo.models import registry
from zoo.runs.folder import RunFolder
from zoo.runs.pipeline import Description, Pipeline, Preprocessor
from zoo.runs.progress import print_notes, progress_bar
from zoo.runs.protocols import Protocol
from zoo.runs.scoring import report
from zoo.runs.seen import Seen
from zoo.runs.settings import Settings, resolve

if TYPE_CHECKING:
    from dgl_gt_datasets.tables import Tables

Data: TypeAlias = "Dataset | Tables"


def skeleton_of(data: Data) -> Dataset:
    """The graph and labels, without encoding a table's features."""
    if isinstance(data, Dataset):
        return data
    if not hasattr(data, "skeleton"):
        raise TypeError(
            f"data must come from load, from_graph or read_tables of dgl_gt_datasets, got {type(data).__name__}."
        )
    return data.skeleton


@dataclass(eq=False)
class Run:
    """A trained pipeline, with the figures that ``metrics.json`` holds."""

    pipeline: Pipeline
    metrics: dict[str, Any]
    data: Dataset
    protocol: Protocol

    def score(self, test_fraction: float = 1.0) -> dict[str, Any]:
        """The score on the test graph at this fraction, with that graph's size and degrees under ``"graph"``."""
        settings, part = self.protocol.settings, self.protocol.test(test_fraction).cut(self.data)
        options = {"precision": settings.precision, "max_hours": settings.max_hours}
        outputs = self.pipeline.infer(part.graph, part.features, **options).outputs
        return {**report(part, self.pipeline.decisions(outputs)), "graph": degree_summary(part.graph)}


def describe(data: Dataset, settings: Settings) -> Description:
    """What a pipeline for this data and these settings reads and predicts."""
    featureless = data.features.shape[1] == 1 and bool((data.features == 1).all())
    context = {
        "directed": data.directed,
        "hops": settings.context_hops,
        "feature_hops": 0 if featureless else settings.context_feature_hops,
        "components": settings.context_components,
    }
    return Description(
        in_feats=data.features.shape[1],
        level=data.level,
        task=data.task,
        metric=data.metric,
        num_classes=data.num_classes,
        class_names=list(data.class_names),
        featureless=featureless,
        context=context if settings.context else None,
    )


def assemble(model: str, options: dict[str, Any], description: Description) -> Pipeline:
    """An untrained pipeline."""
    width = Preprocessor(description.in_feats, description.context).width
    return Pipeline(registry.build(model, in_feats=width, out_feats=description.num_classes, **options), description)


def train(
    data: Data,
    model: str = "sgt-rpearl",
    *,
    preset: str | None = None,
    split: str | Split | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> Run:
    """Train a registered model, and test the weights of its best validation epoch.

    Args:
        out: a folder for ``model.safetensors`` and ``metrics.json``. Both are written whenever validation improves,
            so a run that is interrupted or killed leaves its best weights. If the folder holds a finished run, they go
            to its subfolder ``unfinished`` until this one finishes, and then the earlier run moves to ``replaced-N``.
        progress: print the split, notes on the data and a progress bar.
        options: any of ``Settings`` (``fraction``, ``protocol``, ``epochs``, ``seed``, ...) and of the model.
    """
    skeleton = skeleton_of(data)
    if not skeleton.labelled.any():
        raise ValueError(f"{skeleton.name} has no labels to train on. For tables, name the label column.")
    if split is not None:
        options["split"] = "given" if isinstance(split, Split) else split
    settings, model_options = resolve(skeleton, model, preset, options)
    device = resolve_device(settings.device)
    protocol = Protocol(skeleton, settings, split if isinstance(split, Split) else None)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        trainer = _Trainer(data, model, model_options, protocol, None if out is None else RunFolder(out))
        trainer.pipeline.to(device)
        return trainer.run(progress)


def _missing_classes(data: Dataset, where: str, part: Dataset) -> list[str]:
    """A note on the classes that the data has and this part of it lacks."""
    present = class_counts(part) or {}
    missing = [repr(name) for name, count in (class_counts(data) or {}).items() if count and not present[name]]
    listed = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
    advice = "Label more such rows, or use a larger sample or the split 'stratified'."
    return [f"The {where} has no row of class {listed}. {advice}"] if missing else []


class _Trainer:
    def __init__(
        self, source: Data, model: str, options: dict[str, Any], protocol: Protocol, out: RunFolder | None
    ) -> None:
        self.protocol, self.settings, self.out, self.history = protocol, protocol.settings, out, History()
        sample, validation, encoding, notes = protocol.sample(), protocol.validation(), None, protocol.notes
        for name, part in (("training sample", sample), ("validation graph", validation)):
            if not protocol.data.labelled[part.rows].any():
                raise ValueError(
                    f"no {protocol.data.level} of the {name} has a label. Use a larger fraction, or more labels."
                )
        fitting_nodes = protocol.fitting_nodes(sample)
        if isinstance(source, Dataset):
            self.data = data = source
        else:
            encoding = source.fit(fitting_nodes)
            self.data = data = source.encode(encoding)[0]
            notes = [*source.notes, *encoding.notes, *notes]
        self.pipeline = pipeline = assemble(model, options, describe(data, self.settings))

        start = clock()
        features = pipeline.preprocess.fit(
            data.graph, data.features, fitting_nodes, sample.nodes, scale=encoding is None
        )
        context_seconds = clock() - start
        self.prepared = replace(data, features=features)
        if self.settings.context and data.level == "node" and not pipeline.description.featureless:
            pipeline.preprocess.screen(features, sample.cut(self.prepared))
        if data.task == "regression":
            pipeline.targets.fit(data.labels[sample.rows], keep_flags=False)
        scaled = replace(self.prepared, labels=pipeline.targets(data.labels)) if data.task == "regression" else None
        self.training = protocol.training(sample).cut(scaled or self.prepared)
        self.validation = validation.cut(self.prepared)
        self.test = protocol.test().cut(self.prepared) if len(protocol.split.test) else None

        if self.settings.class_weights:
            pipeline.targets.mean.copy_(metrics.prior_logits(self.training))
        notes = [*notes, *_missing_classes(data, "training sample", self.training)]
        notes += _missing_classes(data, "validation part", self.validation)

        train_graph = degree_summary(self.training.graph)
        pipeline.description = replace(
            pipeline.description,
            tables=None if encoding is None else encoding.to_json(),
            mean_degree=(degree_summary(data.graph) if self.settings.context else train_graph)["mean_degree"],
            run={
                "dataset": data.name,
                "seen": dataclasses.asdict(Seen.of(data, protocol.split)),
                "settings": dataclasses.asdict(self.settings),
            },
        )
        self.facts: dict[str, Any] = {
            "dataset": data.name,
            "task": data.task,
            "split": {
                "name": self.settings.split,
                **{part: len(getattr(protocol.split, part)) for part in ("train", "val", "test")},
            },
            "context_seconds": context_seconds,
            "train_graph": {**train_graph, "labelled": int(self.training.labelled.sum())},
            "notes": notes,
            "model": registry.config(pipeline),
            "settings": dataclasses.asdict(self.settings),
        }

    def _outputs(self, part: Dataset) -> torch.Tensor:
        options = {"precision": self.settings.precision, "max_hours": self.settings.max_hours}
        return self.pipeline.infer_prepared(part.graph, part.features, **options).outputs

    def _validate(self) -> Validation:
        part, outputs = self.validation, self._outputs(self.validation)
        loss = float(metrics.loss(part.task, outputs.double(), part.labels))
        return Validation(metrics.score(part.task, part.metric, self.pipeline.decisions(outputs), part.labels), loss)

    def _record(self, status: str, test: dict[str, Any] | None = None) -> dict[str, Any]:
        """The run's figures so far. With a folder, they and the present weights are written there."""
        history = self.history
        record = {
            "status": status,
            "metric": self.data.metric,
            "val": None if history.best is None or math.isnan(history.best.score) else history.best.score,
            "test": test and test["score"],
            "train_seconds": history.train_seconds,
            "eval_seconds": history.eval_seconds,
            "epochs": history.epoch,
            "best_epoch": history.best_epoch,
            **self.facts,
            **{name: test and test.get(name) for name in ("scores", "majority", "classes")},
            "losses": history.losses,
        }
        if self.out is not None:
            self.out.write(self.pipeline, record)
        return record

    def run(self, show_progress: bool) -> Run:
        settings, model = self.settings, self.pipeline.model
        validations = math.ceil(settings.epochs / settings.validate_every)
        check_duration(model, self.validation.graph, settings.max_hours, passes=validations + 1)
        if self.test is not None:
            check_feasible(model, self.test.graph, max_hours=settings.max_hours)
        split = "The split is {name!r}: {train:,} training, {val:,} validation and {test:,} test rows."
        print_notes([*self.facts["notes"], split.format(**self.facts["split"])] if show_progress else ())
        with progress_bar("training", settings.epochs, show_progress) as update:

            def on_epoch(history: History) -> None:
                self.history = history
                if history.best_epoch == history.epoch:
                    self._record("unfinished")
                best = "" if history.best is None else f", best val {history.best.score:.4f}"
                update(history.epoch, f"loss {history.losses[-1]:.4f}{best}")

            try:
                fit(model, self.training, self._validate, settings, on_epoch)
            except KeyboardInterrupt:
                if self.history.epoch:
                    self._record("interrupted")
                    if show_progress and self.out is not None:
                        print_notes([f"Interrupted. The best weights so far are in {self.out.interim}."])
                raise
        start = clock()
        result = None if self.test is None else report(self.test, self.pipeline.decisions(self._outputs(self.test)))
        self.history.eval_seconds += clock() - start
        if self.out is not None:
            self.facts["notes"] += (moved := self.out.keep_earlier_run())
            print_notes(moved if show_progress else ())
        return Run(self.pipeline.eval(), self._record("finished", result), self.data, self.protocol)
