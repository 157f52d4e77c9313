"""From data and a model's name to a trained ``Run``."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dgl_gt import Split
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.data.source import Source, skeleton_of
from dgl_gt.inference import check_duration, check_feasible
from dgl_gt.tasks import task_of
from dgl_gt.training import History, Validation, fit
from zoo.runs.folder import interim_folder, write_run
from zoo.runs.preparation import Prepared, prepare
from zoo.runs.progress import print_notes, progress_bar
from zoo.runs.protocols import Protocol
from zoo.runs.run import Run
from zoo.runs.settings import Settings, resolve


def train(
    data: Source,
    model: str = "sgt-rpearl",
    *,
    preset: str | None = None,
    split: str | Split | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    callback: Callable[[History], object] = lambda _: None,
    **options: Any,
) -> Run:
    """Train a registered model, and test the weights of its best validation epoch.

    Args:
        out: a folder for ``model.safetensors`` and ``metrics.json``. Both are written whenever validation improves,
            so a run that is interrupted or killed leaves its best weights. If the folder holds a finished run, they go
            to its subfolder ``unfinished`` until this one finishes, and then the earlier run moves to ``replaced-N``.
        progress: print the split, notes on the data and a progress bar.
        callback: called after each epoch with the ``History`` so far.
        options: any of ``Settings`` (``fraction``, ``protocol``, ``epochs``, ``seed``, ...) and of the model.
    """
    if not (skeleton := skeleton_of(data)).labelled.any():
        raise ValueError(f"{skeleton.name} has no labels to train on. For tables, name the label column.")
    given = split if isinstance(split, Split) else None
    if split is not None:
        options["split"] = "given" if given else split
    settings, model_options = resolve(skeleton, model, preset, options)
    return train_resolved(
        data, model, settings, model_options, split=given, out=out, progress=progress, callback=callback
    )


def train_resolved(
    data: Source,
    model: str,
    settings: Settings,
    options: dict[str, Any],
    *,
    split: Split | None = None,
    test: bool = True,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    callback: Callable[[History], object] = lambda _: None,
) -> Run:
    """``train`` from what ``resolve`` gives. Without ``test`` it stops short of ``Run.finish``."""
    device, interim = resolve_device(settings.device), None if out is None else interim_folder(Path(out))
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        protocol = Protocol(data.skeleton, settings, split)
        prepared = prepare(data, model, options, protocol)
        run, network = prepared.run, prepared.run.pipeline.to(device).model
        validations = math.ceil(settings.epochs / settings.validate_every)
        check_duration(network, prepared.validation.graph, settings.max_hours, passes=validations + 1)
        if test and len(protocol.split.test):
            check_feasible(network, protocol.test().cut(protocol.data).graph, max_hours=settings.max_hours)
        sizes = "The split is {name!r}: {train:,} training, {val:,} validation and {test:,} test rows."
        notes = run.metrics["notes"]
        print_notes([*notes, sizes.format(**run.metrics["split"])] if progress else ())
        _fit(prepared, interim, progress, callback)
        del prepared  # its features may take gigabytes
        if test:
            run.finish(out)
            print_notes(run.metrics["notes"][len(notes) :] if progress else ())
    return run


def _fit(prepared: Prepared, folder: Path | None, progress: bool, callback: Callable[[History], object]) -> None:
    """Train the weights, keeping the run's figures up to date, and its best weights in ``folder``."""
    run, training, validation = prepared
    pipeline, settings, task = run.pipeline, run.protocol.settings, task_of(validation)

    def validate() -> Validation:
        options = {"precision": settings.precision, "max_hours": settings.max_hours}
        outputs = pipeline.infer_prepared(validation.graph, validation.features, **options).outputs
        scored, labels = outputs.double(), validation.labels
        if validation.task == "regression":  # in the units of the training loss
            scored, labels = (x / pipeline.targets.std.cpu() for x in (scored, labels))
        return Validation(task.score(pipeline.decisions(outputs)), float(task.loss(scored, labels)))

    def on_epoch(history: History) -> None:
        best = None if history.best is None else history.best.score
        kept = {name: getattr(history, name) for name in ("best_epoch", "train_seconds", "eval_seconds", "losses")}
        curve = [{"epoch": epoch, **result._asdict()} for epoch, result in history.validations.items()]
        run.metrics |= {"val": best, "epochs": history.epoch, **kept, "validations": curve}
        if folder is not None and history.best_epoch == history.epoch:
            write_run(folder, pipeline, run.metrics)
        update(history.epoch, f"loss {history.losses[-1]:.4f}" + ("" if best is None else f", best val {best:.4f}"))
        callback(history)

    with progress_bar("training", settings.epochs, progress) as update:
        try:
            fit(pipeline.model, training, validate, settings, on_epoch)
        except KeyboardInterrupt:
            if folder is not None and "epochs" in run.metrics:
                write_run(folder, pipeline, run.metrics | {"status": "interrupted"})
                print_notes([f"Interrupted. The best weights so far are in {folder}."] if progress else ())
            raise
    pipeline.eval()
