"""A sweep's cells: what is known of them beforehand, joined with what its folder holds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dgl_gt.summary import degree_summary
from zoo.runs.doctor import versions
from zoo.runs.protocols import Protocol
from zoo.runs.training import Data, skeleton_of
from zoo.sweeps import payload, study
from zoo.sweeps.estimate import Estimator
from zoo.sweeps.folder import Folder
from zoo.sweeps.results import Sweep, row_of
from zoo.sweeps.sizes import graph_facts


class Grid:
    """The runs of a request, and the sizes of their graphs."""

    def __init__(
        self,
        data: Data,
        given: dict[str, dict[str, Any]],
        seeds: list[int],
        train: list[float],
        test: list[float],
        margin: float,
    ) -> None:
        self.data, self.skeleton, self.models, self.margin = data, skeleton_of(data), list(given), margin
        self.seeds, self.train, self.test = seeds, train, test
        self.runs = study.plan(self.skeleton, payload.data_fingerprint(data), given, seeds, train)
        self.facts: dict[Any, Any] = {}
        for kind, settings in {run.settings.train_graph: run.settings for run in self.runs}.items():
            for seed in seeds:
                self.facts[kind, seed] = graph_facts(self.skeleton, settings, seed, train, test)

    def config(self, preset: str | None) -> dict[str, Any]:
        """The whole request, resolved."""
        data, first = self.skeleton, self.runs[0]
        return {
            "data": {
                **{"name": data.name, "level": data.level, "task": data.task, "metric": data.metric},
                **degree_summary(data.graph),
                "fingerprint": first.identity["data"],
            },
            "protocol": first.settings.protocol,
            "preset": preset,
            "seeds": self.seeds,
            "train_fractions": self.train,
            "test_fractions": self.test,
            "margin": self.margin,
            "models": {
                run.model: {
                    **{part: _without_axes(run.identity[part]) for part in ("options", "settings")},
                    "code": run.identity["code"],
                }
                for run in self.runs[: len(self.models)]
            },
            "versions": versions(),
        }

    def results(self, folder: Folder) -> Sweep:
        """A row a cell, as far as the folder has it."""
        rows, metric = [], self.skeleton.metric
        for run in sorted(self.runs, key=lambda run: self.models.index(run.model)):
            seed, fraction = run.settings.seed, run.settings.fraction
            known = {"model": run.model, "seed": seed, "train_fraction": fraction, "metric": metric, "run": run.key}
            for at in self.test:
                cell = {**known, "test_fraction": at, **self.facts[run.settings.train_graph, seed][seed, fraction, at]}
                rows.append(row_of(cell, *folder.cell(run.key, at)))
        trainings = [folder.cell(run.key, 1.0)[0] for run in self.runs]
        notes = list(dict.fromkeys(note for training in trainings for note in training.get("notes", ())))
        for name in ("versions", "threads"):
            if len({repr(training[name]) for training in trainings if name in training}) > 1:
                notes.append(f"The runs differ in their {name}, so compare times with care. See runs/*.json.")
        return Sweep(rows, metric, self.margin, notes)

    def estimated(self, folder: Folder) -> Sweep:
        """The results so far, with each cell's estimated peak memory. A model that cannot be run gets None."""
        estimate, result, peaks, notes = Estimator(self.data), self.results(folder), {}, {}
        protocol = Protocol(self.skeleton, self.runs[0].settings)
        full_test = degree_summary(protocol.test().cut(protocol.data).graph)
        for run in self.runs:
            try:
                peaks[run.key] = estimate(run, full_test)
            except Exception as error:
                notes[run.model] = f"{run.model} has no estimate: {type(error).__name__}: {error}"
        rows = [{**row, "estimated_bytes": peaks.get(row["run"])} for row in result.rows]
        return replace(result, rows=rows, notes=[*result.notes, *notes.values()])


def _without_axes(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in ("seed", "fraction")}
