"""From data and a model's name to a trained ``Run``."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dgl_gt import Split
from dgl_gt._runtime.devices import resolve_device
from dgl_gt._runtime.jit import clock
from dgl_gt.data.source import Source, for_task
from dgl_gt.inference import check_duration, check_feasible
from dgl_gt.training import History, fit
from zoo.runs.course import Course, Lesson
from zoo.runs.folder import interim_folder, write_run
from zoo.runs.preparation import prepare
from zoo.runs.progress import print_notes, progress_bar
from zoo.runs.protocols import Protocol
from zoo.runs.run import Run
from zoo.runs.settings import Settings, check_builds, choose_model, resolve


def train(
    data: Source,
    model: str | None = None,
    *,
    task: str | None = None,
    preset: str | None = None,
    split: str | Split | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    callback: Callable[[History], object] = lambda _: None,
    **options: Any,
) -> Run:
    """Train a registered model, and test the weights of its best validation epoch.

    Args:
        model: by default a transformer that suits the data, and for the nodes of a small graph the mean of several.
        task: ``"links"`` predicts the graph's edges, in place of its labels.
        out: a folder for ``model.safetensors`` and ``metrics.json``. Both are written whenever validation improves,
            so a run that is interrupted or killed leaves its best weights. If the folder holds a finished run, they go
            to its subfolder ``unfinished`` until this one finishes, and then the earlier run moves to ``replaced-N``.
        progress: print the split, notes on the data and a progress bar.
        callback: called after each epoch with the ``History`` so far, for the first member if there are several.
        options: any of ``Settings`` (``fraction``, ``protocol``, ``epochs``, ``seed``, ...) and of the model.
    """
    skeleton = (data := for_task(data, task)).skeleton
    given = split if isinstance(split, Split) else None
    if split is not None:
        options["split"] = "given" if given else split
    if model is None:
        model, options = choose_model(skeleton, preset, options)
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
        check_builds(model, options)
        course = prepare(data, model, options, protocol)
        run, network = course.run, course.run.pipeline.to(device).model
        validations = math.ceil(settings.epochs / settings.validate_every) * len(course)
        check_duration(network, course.validation.graph, settings.max_hours, passes=validations + 1)
        if test and len(protocol.split.test):
            check_feasible(network, protocol.tested(protocol.data)[0].graph, max_hours=settings.max_hours)
        sizes = "The split is {name!r}: {train:,} training, {val:,} validation and {test:,} test rows."
        notes = run.metrics["notes"]
        print_notes([*notes, sizes.format(**run.metrics["split"]), _plan(run)] if progress else ())
        _fit(course, interim, progress, callback)
        del course  # its features may take gigabytes
        if test:
            run.finish(out)
            print_notes(run.metrics["notes"][len(notes) :] if progress else ())
    return run


def _plan(run: Run) -> str:
    """What trains on what."""
    settings, graph = run.protocol.settings, run.metrics["train_graph"]
    place = "the whole graph" if settings.train_graph == "whole" else f"a sample of {graph['nodes']:,} nodes"
    models = run.metrics["model"]["name"] + (f" {settings.members} times" if settings.members > 1 else "")
    again = ", with the training part's labels as inputs, and again without for graphs that have none"
    return f"Training {models} on {place}{again if settings.known_labels else ''}."


def _fit(course: Course, folder: Path | None, progress: bool, callback: Callable[[History], object]) -> None:
    """Train the weights, keeping the run's figures up to date, and its best weights in ``folder``.

    The learning curves are those of the first member. A later one joins the pipeline once it is trained.
    """
    run, pipeline, settings = course.run, course.run.pipeline, course.settings
    started, run.metrics["eval_seconds"] = clock(), 0.0

    def on_epoch(number: int, history: History) -> None:
        best = None if history.best is None else history.best.score
        status = f"loss {history.losses[-1]:.4f}" + ("" if best is None else f", best val {best:.4f}")
        update(number * settings.epochs + history.epoch, status)
        if not number:
            kept = {name: getattr(history, name) for name in ("best_epoch", "train_seconds", "losses")}
            curve = [{"epoch": epoch, **result._asdict()} for epoch, result in history.validations.items()]
            run.metrics |= {"val": best, "epochs": history.epoch, **kept, "validations": curve}
            if folder is not None and history.best_epoch == history.epoch:
                write_run(folder, pipeline, run.metrics)
            callback(history)

    def teach(number: int, lesson: Lesson) -> None:
        model, validate, schedule, epochs = lesson
        if not number:
            course.enrol(model)
        history = fit(model, course.training, validate, schedule, functools.partial(on_epoch, number), epochs)
        run.metrics["eval_seconds"] += history.eval_seconds
        if number:
            course.enrol(model)
            if folder is not None:
                write_run(folder, pipeline, run.metrics)
        update((number + 1) * settings.epochs, "")

    with progress_bar("training", len(course) * settings.epochs, progress) as update:
        try:
            lessons = iter(course)
            for number in range(len(course)):
                teach(number, next(lessons))  # no name keeps a lesson's inputs, which may take gigabytes
            del lessons
        except KeyboardInterrupt:
            if folder is not None and "epochs" in run.metrics:
                write_run(folder, pipeline, run.metrics | {"status": "interrupted"})
                print_notes([f"Interrupted. The best weights so far are in {folder}."] if progress else ())
            raise
    pipeline.eval()
    if len(course) > 1:
        run.metrics["train_seconds"] = clock() - started - run.metrics["eval_seconds"]
    started = clock()
    course.finish()
    run.metrics["eval_seconds"] += clock() - started
