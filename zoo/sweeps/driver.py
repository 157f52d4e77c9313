"""``zoo.sweep``."""

import os
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dgl_gt.data.source import Source, for_task
from zoo.models import registry
from zoo.runs.progress import progress_bar
from zoo.sweeps.execute import cell
from zoo.sweeps.execute.payload import pack
from zoo.sweeps.execute.runner import Job, Runner, check_workers, local_runner, open_runner
from zoo.sweeps.plan.estimate import estimated_peaks
from zoo.sweeps.plan.grid import Grid
from zoo.sweeps.plan.request import Request, checked
from zoo.sweeps.plan.runs import Planned
from zoo.sweeps.report.page import write_report
from zoo.sweeps.report.results import SweepResult, row_of, write_csv
from zoo.sweeps.store.folder import Folder, locked
from zoo.sweeps.store.reuse import inherit

PAPER_GRID = tuple(step / 20 for step in range(1, 21))
Step = tuple[Planned, float | None]  # a run's score at a test fraction, or without one its training


def sweep(
    data: Source,
    models: Iterable[str] = ("gcn", "gt-gnn", "sgt-rpearl", "exphormer"),
    *,
    out: str | os.PathLike[str] | None = None,
    train_fractions: Iterable[float] = PAPER_GRID,
    test_fractions: Iterable[float] = PAPER_GRID,
    seeds: Iterable[int] = (0, 1, 2),
    preset: str | None = None,
    model_options: Mapping[str, Mapping[str, Any]] | None = None,
    module: str | os.PathLike[str] | None = None,
    baseline: bool = True,
    margin: float = 0.01,
    workers: int = 1,
    scheduler: Any = None,
    dry_run: bool = False,
    progress: bool = False,
    **options: Any,
) -> SweepResult:
    """Train each model at each seed and training fraction, score it at each test fraction, and write it up in ``out``.

    What ``out`` already holds of this config is not done again. A cell that fails raises nothing: see ``failed``.

    Args:
        models: names of models, or of variants: ``"sgt:hops=2:lr=0.01"``, or any name whose ``model_options`` have a
            ``model``.
        model_options: options by model or variant, which win over ``options``.
        module: a module or ``.py`` file that registers the user's models.
        baseline: add ``mlp`` to the models.
        margin: how close to the largest fraction's score a smaller one must come to be enough.
        workers: local processes, which share torch's threads.
        scheduler: a Dask scheduler's address or a ``distributed.Client``, in place of local processes.
        dry_run: train and write nothing, and give each row an ``estimated_bytes``.
        options: any of ``Settings`` and of the models. Each goes to the models that take it. The ``split`` may be
            several: ``"official:all"`` or ``"kfold:all[/N]"``.
    """
    if out is None and not dry_run:
        raise ValueError("a sweep needs a folder for its results. Give it out (--out DIR).")
    if module is not None:
        registry.import_models(module)
    data = for_task(data, options.pop("task", None))
    axes = {"models": models, "seeds": seeds, "train_fractions": train_fractions, "test_fractions": test_fractions}
    values = {"preset": preset, "options": options, "model_options": model_options or {}}
    grid = Grid(data, checked(Request, {**axes, **values, "baseline": baseline, "margin": margin}))
    check_workers(workers, scheduler, set() if dry_run else {run.settings.device for run in grid.runs})
    folder = Folder(Path(out or "").expanduser())
    if dry_run:
        if out is not None:
            _read(grid, folder, pack(grid.data, grid.models))
        return _estimated(grid, _results(grid, folder))
    payload = pack(grid.data, grid.models)
    with locked(folder.path):
        _read(grid, folder, payload)
        folder.begin(config := grid.config())
        try:
            distinct = {run.key: run for run in grid.runs}.values()  # two variants may come to the same
            if steps := deque(step for run in distinct for step in _steps_left(run, grid, folder)):
                with open_runner(payload, workers, scheduler, folder.path) as runner:
                    _work(steps, grid, folder, runner, progress)
        finally:
            write_csv(folder.results, (result := _results(grid, folder)).rows)
        write_report(result, folder.path, config)
    return result


def _read(grid: Grid, folder: Folder, payload: bytes) -> None:
    """Load what is done. A process starts only to rehearse what another version of the library stored."""
    folder.read()
    with local_runner(payload) as runner:
        grid.runs = inherit(grid, folder.records, runner.call)


def _steps_left(run: Planned, grid: Grid, folder: Folder) -> list[Step]:
    missing: list[Step] = [(run, at) for at in grid.request.test_fractions if not folder.test(run, at)]
    return [(run, None)] if missing and folder.weights(run) is None else missing


def _work(steps: deque[Step], grid: Grid, folder: Folder, runner: Runner, progress: bool) -> None:
    """Run the steps, a run's scores straight after its training, and store each outcome as it arrives."""

    def next_job() -> tuple[Step, Job] | None:
        if not steps:
            return None
        run, at = step = steps.popleft()
        return step, partial(cell.train, run) if at is None else partial(cell.score, run, folder.weights(run), at)

    write_csv(folder.results, rows := _results(grid, folder).rows)
    with progress_bar("cells", len(rows), progress) as update:
        update(sum(row["status"] != "pending" for row in rows), "starting")
        for (run, at), figures in runner.results(next_job):
            folder.store(run, at, figures)
            left = _steps_left(run, grid, folder) if folder.training(run)["status"] == "done" else []
            steps.extendleft(reversed(left) if at is None else ())
            if not left:
                write_csv(folder.results, rows := _results(grid, folder).rows)
            status = f"{run.name!r}, seed {run.settings.seed}, fraction {run.settings.fraction:g}: {figures['status']}"
            update(sum(row["status"] != "pending" for row in rows), status)


def _results(grid: Grid, folder: Folder) -> SweepResult:
    """A row a cell, as far as the folder has it."""
    rows = [
        row_of(known, folder.training(run), folder.test(run, known["test_fraction"]))
        for run in sorted(grid.runs, key=lambda run: grid.names.index(run.name))
        for known in grid.cells(run)
    ]
    trainings = [folder.training(run) for run in grid.runs]
    notes = list(dict.fromkeys(note for training in trainings for note in training.get("notes", ())))
    for name in ("versions", "threads"):
        if len({repr(training[name]) for training in trainings if name in training}) > 1:
            notes.append(f"The runs differ in their {name}, so compare times with care. See runs/*.json.")
    return SweepResult(rows, grid.data.skeleton.metric, grid.request.margin, notes)


def _estimated(grid: Grid, result: SweepResult) -> SweepResult:
    """With each cell's estimated peak memory. A model that cannot be run gets None."""
    peaks: dict[str, int] = {}
    for model in grid.names:
        try:
            peaks |= estimated_peaks(grid, model)
        except Exception as error:
            result.notes.append(f"{model} has no estimate: {type(error).__name__}: {error}")
    for row in result.rows:
        row["estimated_bytes"] = peaks.get(row["run"])
    return result
