"""``zoo.tune``."""

import contextlib
import itertools
import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from optuna.distributions import distribution_to_json

from dgl_gt.data.source import Source, for_task
from dgl_gt.tasks.metrics import higher_is_better
from zoo.models import registry
from zoo.models.options import plain
from zoo.models.presets import preset_options
from zoo.runs.folder import write_finished_run
from zoo.runs.progress import progress_bar
from zoo.runs.protocols import Protocol
from zoo.runs.run import Run
from zoo.runs.settings import choose_model
from zoo.sweeps.execute.payload import pack
from zoo.sweeps.execute.runner import Runner, check_workers, open_runner
from zoo.sweeps.plan.fingerprints import code_fingerprints, data_fingerprint
from zoo.sweeps.plan.rehearsal import flat_options, rehearse
from zoo.sweeps.plan.request import checked
from zoo.sweeps.plan.runs import Planned, check_options, planned
from zoo.sweeps.store.folder import locked
from zoo.sweeps.store.reuse import agree
from zoo.sweeps.tuning import jobs
from zoo.sweeps.tuning.searcher import Budget, Plan, Searcher
from zoo.sweeps.tuning.space import Space, default_space, extremes, own_space
from zoo.sweeps.tuning.store import Search

_DECIDE_VALIDATION = ("protocol", "split", "seed", "max_part_nodes")
_COMBINATIONS = 200
_AND_UNDER_PAPER = ("fraction", "num_nodes", "sampler")


def tune(
    data: Source,
    model: str | None = None,
    *,
    out: str | os.PathLike[str],
    trials: int | None = None,
    minutes: float | None = None,
    space: Mapping[str, Any] | None = None,
    preset: str | None = None,
    prune: bool = True,
    module: str | os.PathLike[str] | None = None,
    workers: int = 1,
    scheduler: Any = None,
    progress: bool = False,
    **options: Any,
) -> Run:
    """Search for the options with the best validation score, test that one run, and write it as ``train`` does.

    The first trial is what ``train`` would run. The same call goes on with the search in ``out``.

    Args:
        trials, minutes: the budget, one or both. What ``out`` has spent counts.
        space: in place of the model's own, for each option a list of values, a range such as ``"1..6"`` or
            ``"1e-4..1e-2:log"``, or one of Optuna's distributions.
        preset: the values to start from. They are searched too.
        prune: stop trials that fall behind.
        workers, scheduler: as in ``sweep``.
        options: as in ``train``. They are the same in every trial.
    """
    budget = checked(Budget, plain({"trials": trials, "minutes": minutes}))
    if trials is None and minutes is None:
        raise ValueError("a search needs a budget. Give trials (--trials 30) or minutes (--minutes 10).")
    if module is not None:
        registry.import_models(module)
    skeleton = (data := for_task(data, options.pop("task", None))).skeleton
    model, given = choose_model(skeleton, preset, options) if model is None else (model, options)
    given = ({} if preset is None else preset_options(preset, skeleton.name, model)) | plain(given)

    def plan(values: Mapping[str, Any]) -> Planned:
        return planned(skeleton, model, {**given, **values}, {})

    check_options(first := plan({}))
    check_workers(workers, scheduler, {first.settings.device})
    Protocol(skeleton, first.settings).in_training.sample()  # a bad split is refused before anything is written
    searched = default_space(skeleton, first) if space is None else own_space(space)
    searched = _checked_space(searched, set(options), space is not None, plan)
    data, folder, code = data.in_memory(), Path(out).expanduser(), code_fingerprints(model)
    request = {
        "data": data_fingerprint(data, with_splits=first.settings.split.startswith("official")),
        **{"model": model, "code": code["code"], "revision": code["revision"]},
        "options": {name: value for name, value in given.items() if name != "max_hours"},
        "space": {name: json.loads(distribution_to_json(each))["attributes"] for name, each in searched.items()},
    }
    payload = pack(data, [model])
    with locked(folder), open_runner(payload, workers, scheduler, folder) as runner:
        search = Search(folder, request)
        _check_behaviour(search, code["library"], first, runner)
        with progress_bar("trials", budget.trials, progress) as update:
            Searcher(search, searched, plan, budget, prune, higher_is_better(skeleton.metric)).run(runner, update)
        return _leave_best(search, data, folder, first, runner)


def _checked_space(space: Space, fixed: set[str], is_own: bool, plan: Plan) -> Space:
    """The space without the ``fixed`` options, which a user's own must not have."""
    for name, distribution in space.items() if is_own else ():
        if name in fixed:
            raise ValueError(f"{name} is both set and searched. Give it only once.")
        if name in _DECIDE_VALIDATION or (name in _AND_UNDER_PAPER and plan({}).settings.protocol == "paper"):
            raise ValueError(f"{name} decides what is validated on, so trials cannot differ in it. Set it for all.")
        for value in extremes(distribution):
            _check_value({**{each: extremes(space[each]) for each in space}, name: [value]}, plan)
    if not (free := {name: each for name, each in space.items() if name not in fixed}):
        raise ValueError("there is nothing to search. Set fewer options, or give a space (--search lr=0.001,0.01).")
    return free


def _check_value(choices: dict[str, list[Any]], plan: Plan) -> None:
    """Refuse a value, the only choice of its option, that goes with none of some combinations of the others."""
    errors = []
    for values in itertools.islice(itertools.product(*choices.values()), _COMBINATIONS):
        try:
            return check_options(plan(dict(zip(choices, values, strict=True))))
        except ValueError as error:
            errors.append(error)
    raise ValueError(f"in the space, {errors[0]}")


def _check_behaviour(search: Search, library: str, first: Planned, runner: Runner) -> None:
    """Trials of another version of the library count only if a rehearsal, on made-up data, shows no change."""
    if search.state.get("library") != library:
        numbers = runner.call(partial(rehearse, first.model, flat_options(first.identity), True)).get("rehearsal")
        if search.trials and not agree(numbers, search.state.get("rehearsal")):
            raise search.mismatch("a version of dgl-gt that trained this model otherwise")
        search.state |= {"library": library, "rehearsal": numbers}


def _leave_best(search: Search, data: Source, folder: Path, first: Planned, runner: Runner) -> Run:
    """Test the best trial and write its run, unless the folder holds just that."""
    weights, best = search.weights(), search.best
    if best["metrics"]["status"] != "finished":
        tested = runner.call(partial(jobs.score_best, weights, best["metrics"], first.settings))
        if tested["status"] != "done":
            raise ChildProcessError(f"the best trial, whose weights are in {search.folder}, failed: {tested['error']}")
        best["metrics"] = tested["metrics"] | {"tuning": {"trial": best["trial"], "values": best["values"]}}
    run, written = Run.restore(data, weights, best["metrics"]), None
    with contextlib.suppress(OSError, ValueError):
        written = json.loads((folder / "metrics.json").read_bytes())
    if written != run.metrics or not (folder / "model.safetensors").exists():
        write_finished_run(folder, run.pipeline, run.metrics)
    search.save()
    return run
