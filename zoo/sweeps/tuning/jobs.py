"""What a search does in a worker: one trial, which never scores the test part, and the one test of the best."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optuna import TrialPruned

from dgl_gt.data.source import Source
from dgl_gt.tasks.metrics import higher_is_better
from dgl_gt.training import History
from zoo.runs import checkpoint
from zoo.runs.run import Run
from zoo.runs.settings import Settings
from zoo.runs.training import train_resolved
from zoo.sweeps.execute.worker import Figures
from zoo.sweeps.plan.runs import Planned
from zoo.sweeps.tuning.history import Trial, pruner

_MARKS = {round(1.2**power) for power in range(80)}  # the epochs at which trials are compared, whatever their length


def run_trial(planned: Planned, others: Sequence[Trial], seconds: float, data: Source) -> Figures:
    """Train until done, until it falls behind the ``others``, or until the ``seconds`` are spent."""
    start, should_stop = time.monotonic(), pruner(others, higher_is_better(data.skeleton.metric))
    figures: Figures = {"curve": []}

    def on_epoch(history: History) -> None:
        score = None if history.best is None else history.best.score
        figures.update(val=score, epochs=history.epoch, seconds=time.monotonic() - start)
        ending = history.epoch == planned.settings.epochs
        if score is not None and history.epoch in _MARKS:
            figures["curve"].append((history.epoch, score))
            if should_stop(history.epoch, score) and not ending:
                raise TrialPruned("pruned")
        if figures["seconds"] > seconds and not ending:
            raise TrialPruned("out-of-time")

    try:
        run = train_resolved(data, planned.model, planned.settings, planned.options, test=False, callback=on_epoch)
    except TrialPruned as reason:
        return figures | {"status": str(reason)}
    figures |= {"val": run.metrics["val"], "seconds": time.monotonic() - start}  # of all members together
    if figures["val"] is None or not math.isfinite(figures["val"]):
        raise ValueError(f"{run.metrics['metric']} is undefined on the validation part. Use the split 'stratified'.")
    return figures | {"metrics": run.metrics, "weights": checkpoint.to_bytes(run.pipeline)}


def score_best(weights: bytes, metrics: dict[str, Any], settings: Settings, data: Source) -> Figures:
    """A trial's ``metrics`` with its test scores."""
    run = Run.restore(data, weights, metrics, settings.device)
    run.protocol.settings = replace(run.protocol.settings, max_hours=settings.max_hours)  # it may have been raised
    run.finish()
    return {"metrics": run.metrics}
