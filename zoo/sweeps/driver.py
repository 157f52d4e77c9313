"""``zoo.sweep``."""

import contextlib
import functools
import hashlib
import os
import platform
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.devices import resolve_device
from zoo.models import registry
from zoo.runs.progress import progress_bar
from zoo.runs.training import Data, skeleton_of
from zoo.sweeps import payload, study
from zoo.sweeps.folder import Folder
from zoo.sweeps.grid import Grid
from zoo.sweeps.local import run_locally
from zoo.sweeps.pool import Pool
from zoo.sweeps.report import write_report
from zoo.sweeps.results import Sweep, write_csv
from zoo.sweeps.reuse import inherit


def sweep(
    data: Data,
    models: Iterable[str] = ("gcn", "gt-gnn", "sgt-rpearl", "exphormer"),
    *,
    out: str | os.PathLike[str] | None = None,
    train_fractions: Iterable[float] = study.PAPER_GRID,
    test_fractions: Iterable[float] = study.PAPER_GRID,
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
) -> Sweep:
    """Train each model at each seed and training fraction, score it at each test fraction, and write it up in ``out``.

    What ``out`` already holds of this config is not done again. A cell that fails raises nothing: see ``Sweep.failed``.

    Args:
        model_options: options by model, which win over ``options``.
        module: a module or ``.py`` file that registers the user's models.
        baseline: add ``mlp`` to the models.
        margin: how close to the largest fraction's score a smaller one must come to be enough.
        workers: local processes, which share torch's threads.
        scheduler: a Dask scheduler's address or a ``distributed.Client``, in place of local processes.
        dry_run: train and write nothing, and give each row an ``estimated_bytes``.
        options: any of ``Settings`` and of the models. Each goes to the models that take it.
    """
    if out is None and not dry_run:
        raise ValueError("a sweep needs a folder for its results. Give it out (--out DIR).")
    if isinstance(margin, bool) or not isinstance(margin, int | float) or not margin >= 0:
        raise ValueError(f"margin must be a number from 0, in the metric's units, got {margin!r}.")
    check_counts(workers=workers)
    if scheduler is not None and workers != 1:
        raise ValueError("workers counts local processes, so it does not go with a scheduler. Start Dask workers.")
    if module is not None:
        registry.import_models(module)
    if not (skeleton := skeleton_of(data)).labelled.any():
        raise ValueError(f"{skeleton.name} has no labels to train on. For tables, name the label column.")
    given = study.options_by_model(
        skeleton.name, study.models_of(models, baseline), preset, options, model_options or {}
    )
    grid = Grid(
        data if isinstance(data, Dataset) else data.in_memory(),
        given,
        study.seeds_of(seeds),
        study.fractions_of("train_fractions", train_fractions),
        study.fractions_of("test_fractions", test_fractions),
        margin,
    )
    folder = Folder(Path(out or "").expanduser(), grid.runs)
    packed = payload.pack(grid.data, given)
    if dry_run:
        if out is not None:
            _read(grid, folder, packed)
        return grid.estimated(folder)
    if scheduler is None:
        for device in {run.settings.device for run in grid.runs}:
            resolve_device(device)
    with folder.locked():
        _read(grid, folder, packed)
        folder.begin(config := grid.config(preset))
        try:
            _work(grid, folder, packed, workers, scheduler, progress)
        finally:
            write_csv(folder.results, (result := grid.results(folder)).rows)
        write_report(result, folder, config)
    return result


def _read(grid: Grid, folder: Folder, packed: bytes) -> None:
    """Load what is done. A process starts only to rehearse what another version of the library stored."""
    finished = folder.finished()
    with contextlib.closing(Pool(packed)) as pool:
        grid.runs = inherit(grid.runs, finished, grid.skeleton, pool.rehearse)
    folder.read(grid.runs, finished)


def _work(grid: Grid, folder: Folder, packed: bytes, workers: int, scheduler: Any, progress: bool) -> None:
    """Run what the folder lacks, and store each outcome as it arrives."""
    left = {run.key: len(missing) for run in grid.runs if (missing := folder.missing(run.key, grid.test))}
    if not (jobs := [functools.partial(folder.job, key, grid.test) for key in left]):
        return
    if scheduler is None:
        outcomes = run_locally(packed, jobs, workers)
    else:
        from zoo.sweeps.cluster import run_on_dask

        place = hashlib.sha256(os.fsencode(f"{platform.node()}:{folder.path.resolve()}")).hexdigest()[:16]
        outcomes = run_on_dask(packed, jobs, scheduler, f"dgl-gt-sweep-{place}")
    total = len(grid.runs) * len(grid.test)
    write_csv(folder.results, grid.results(folder).rows)
    with contextlib.closing(outcomes), progress_bar("cells", total, progress) as update:
        update(total - sum(left.values()), "starting")
        for outcome in outcomes:
            folder.store(outcome)
            run, untrained = folder.runs[outcome.key], outcome.test_fraction is None and outcome.weights is None
            left[run.key] = 0 if untrained else len(folder.missing(run.key, grid.test))
            if not left[run.key]:
                write_csv(folder.results, grid.results(folder).rows)
            cell = f"{run.model!r}, seed {run.settings.seed}, fraction {run.settings.fraction:g}"
            update(total - sum(left.values()), f"{cell}: {outcome.figures['status']}")
