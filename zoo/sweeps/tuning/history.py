"""A search's trials as plain JSON, and what Optuna makes of them: the next values to try, and when to give up."""

import contextlib
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from zoo.sweeps.tuning.space import Space

Trial = dict[str, Any]
"""``trial`` (its number), ``values``, ``status``, ``val``, and ``curve``: the best validation score by epoch."""

_RANDOM_TRIALS = 6  # before the sampler learns from the others
_UNPRUNED_TRIALS = 3
_DRAWS, _VARIED = 200, 3


def _study(trials: Sequence[Trial], space: Space, maximize: bool, **parts: Any) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every study
    study = optuna.create_study(direction="maximize" if maximize else "minimize", **parts)
    optuna.logging.set_verbosity(verbosity)
    study.add_trials([_frozen(trial, space) for trial in trials])
    return study


def _frozen(trial: Trial, space: Space) -> FrozenTrial:
    """A failed trial counts as one that was pruned at once, so that the sampler keeps away from it."""
    inside = {}
    for name in [name for name in space if name in trial["values"]]:
        with contextlib.suppress(ValueError, TypeError):  # a default may lie outside the space
            create_trial(params={name: trial["values"][name]}, distributions={name: space[name]}, value=0.0)
            inside[name] = trial["values"][name]
    done = trial["status"] == "done"
    return create_trial(
        state=TrialState.COMPLETE if done else TrialState.PRUNED,
        value=trial["val"] if done else None,
        params=inside,
        distributions={name: space[name] for name in inside},
        intermediate_values=dict(trial["curve"]),
    )


def _rounded(value: Any, distribution: BaseDistribution) -> Any:
    """A number as people write it: 0.15 for three steps of 0.05, and three digits of a range without steps."""
    if not isinstance(distribution, FloatDistribution):
        return value
    return min(max(float(f"{value:.{12 if distribution.step else 3}g}"), distribution.low), distribution.high)


def proposals(trials: Sequence[Trial], space: Space, maximize: bool, seed: int) -> Iterator[dict[str, Any]]:
    """Values for the next trial: the TPE sampler's, then random ones for when those are tried already or invalid.

    Three trials in four keep the best one's values but for a few: most draws of many options at once are poor.
    """
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    study, kept = _study(trials, space, maximize, sampler=sampler), {}
    if len(trials) % 4 and any(trial["status"] == "done" for trial in trials):
        varied = random.Random(seed).sample(sorted(space), min(_VARIED, len(space)))
        kept = {name: value for name, value in study.best_params.items() if name not in varied}
    for draw in range(_DRAWS):
        values = study.ask(space).params | (kept if 2 * draw < _DRAWS else {})
        yield {name: _rounded(value, space[name]) for name, value in values.items()}
        study.sampler = optuna.samplers.RandomSampler(seed + draw)


def pruner(trials: Sequence[Trial], maximize: bool) -> Callable[[int, float], bool]:
    """A function of an epoch and the best score so far: whether that is below the median of the finished trials.

    No trial is stopped within half of their median count of epochs, since a slow start says little.
    """
    done = [trial for trial in trials if trial["status"] == "done"]
    warm_up = statistics.median_low([trial["epochs"] for trial in done] or [0]) // 2
    running = _study(done, {}, maximize, pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, warm_up)).ask()

    def should_stop(epoch: int, score: float) -> bool:
        running.report(score, epoch)
        return running.should_prune()

    return should_stop
