"""The loop of a search: choose values, hand them to a worker, record the outcome, until the budget is spent."""

import contextlib
import itertools
import math
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from zoo.sweeps.execute.runner import Job, Runner
from zoo.sweeps.plan.rehearsal import flat_options
from zoo.sweeps.plan.runs import Planned, check_options
from zoo.sweeps.tuning.history import Trial, proposals
from zoo.sweeps.tuning.jobs import run_trial
from zoo.sweeps.tuning.space import Space
from zoo.sweeps.tuning.store import Search

Plan = Callable[[Mapping[str, Any]], Planned]  # the run that has these values of the searched options


class Budget(BaseModel, strict=True):
    """Of the whole search, over all its starts."""

    trials: Annotated[int, Field(gt=0)] | None
    minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None


@dataclass
class Searcher:
    """A trial's values depend only on the seed, its number and the trials before it, so a restart changes none."""

    search: Search
    space: Space
    plan: Plan
    budget: Budget
    prune: bool
    maximize: bool
    _begun: dict[int, dict[str, Any]] = field(default_factory=dict)  # the values of ended and running trials

    def run(self, runner: Runner, show: Callable[[int, str], None]) -> None:
        """Run the trials that are left. ``show`` takes their count and a status."""
        search, sign = self.search, 1 if self.maximize else -1
        self._begun = {trial["trial"]: trial["values"] for trial in search.trials}
        start = time.monotonic() - search.state["seconds"]
        deadline = start + 60 * (self.budget.minutes or math.inf)
        for trial, figures in runner.results(lambda: self._next_job(deadline - time.monotonic())):
            trial |= {"val": None, "curve": [], **figures}
            if trial["trial"] == 0 and trial["status"] != "done":
                raise ChildProcessError(f"the first trial, with no option changed, failed: {trial['error']}")
            search.state["seconds"], best = time.monotonic() - start, search.best
            better = trial["status"] == "done" and (
                not best or (sign * trial["val"], -trial["trial"]) > (sign * best["val"], -best["trial"])
            )
            search.add(trial, better)
            show(len(search.trials), f"best val {search.best['val']:.4f}" if search.best else "")

    def _next_job(self, seconds: float) -> tuple[Trial, Job] | None:
        number = next(number for number in itertools.count() if number not in self._begun)
        if number == 0:  # it always runs to its end, so that there is a run to leave
            defaults = flat_options((first := self.plan({})).identity)
            self._begun[0] = {name: defaults[name] for name in self.space if name in defaults}
            return {"trial": 0, "values": self._begun[0]}, partial(run_trial, first, [], math.inf)
        if seconds <= 0 or len(self._begun) >= (self.budget.trials or math.inf):
            return None
        seed = zlib.crc32(f"{self.plan({}).settings.seed} {number}".encode()) >> 1
        for values in proposals(self.search.trials, self.space, self.maximize, seed):
            with contextlib.suppress(ValueError):  # values that do not go together, such as a width and its heads
                if values not in self._begun.values():
                    check_options(run := self.plan(values))
                    self._begun[number], others = values, self.search.trials if self.prune else []
                    return {"trial": number, "values": values}, partial(run_trial, run, others, seconds)
        return None  # the space is used up
