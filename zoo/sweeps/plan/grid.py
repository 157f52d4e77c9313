"""A sweep's cells: its runs, and the graphs that they train and are scored on."""

from dataclasses import replace
from typing import Any

from dgl_gt import Dataset
from dgl_gt.data.source import Source
from dgl_gt.summary import degree_summary
from dgl_gt.tasks import task_of
from zoo.runs.protocols import Protocol
from zoo.runs.settings import Settings, resolve
from zoo.runs.versions import versions
from zoo.sweeps.plan.fingerprints import code_fingerprints, data_fingerprint
from zoo.sweeps.plan.request import Request
from zoo.sweeps.plan.runs import SHARED, Planned, check_options, planned, splits_of, variants


def _graph_columns(prefix: str, part: Dataset) -> dict[str, Any]:
    figures = {**degree_summary(part.graph), "labelled": int(part.labelled.sum())}
    return {f"{prefix}_{name}": value for name, value in figures.items()}


def _sampling(settings: Settings) -> tuple[Any, ...]:
    """What the graphs of a sweep's runs can differ by, beside the fraction."""
    return settings.seed, settings.split, settings.train_graph


class Grid:
    """The runs go seed after seed and small before large, so that an unfinished sweep shows a whole picture."""

    def __init__(self, data: Source, request: Request) -> None:
        skeleton = data.skeleton
        self.data, self.request, given = data.in_memory(), request, variants(skeleton.name, request)
        self.names, self.models = list(given), {model for model, _ in given.values()}
        settings = [resolve(skeleton, model, None, options)[0] for model, options in given.values()]
        for name in SHARED:
            if len(values := {getattr(each, name) for each in settings}) > 1:
                raise ValueError(f"the preset gives the models different samples, by {name} {values}. Set it for all.")
        self.fingerprint = data_fingerprint(self.data, with_splits=settings[0].split.startswith("official"))
        hashes = {model: {"data": self.fingerprint, **code_fingerprints(model)} for model in self.models}
        self.splits = splits_of(skeleton, settings[0].split)
        self.runs = [
            planned(skeleton, model, {**options, "seed": seed, "split": split, "fraction": size}, hashes[model], name)
            for seed in request.seeds
            for split in self.splits
            for size in request.train_fractions
            for name, (model, options) in given.items()
        ]
        for run in self.runs[: len(given)]:
            check_options(run)
        self._graphs: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        for each in {_sampling(run.settings): run.settings for run in self.runs}.values():
            self._measure_graphs(each)

    def _measure_graphs(self, settings: Settings) -> None:
        protocol = Protocol(self.data.skeleton, settings)
        parts = {at: protocol.tested(protocol.data, at)[0] for at in self.request.test_fractions}
        tested = [({"test_fraction": at, **_graph_columns("test", part)}, task_of(part)) for at, part in parts.items()]
        for fraction in self.request.train_fractions:
            protocol = Protocol(protocol.data, replace(settings, fraction=fraction), protocol.split)
            training = protocol.trained()
            trained = {"seed": settings.seed, "split": settings.split, "train_fraction": fraction}
            trained |= _graph_columns("train", training)
            self._graphs[_sampling(settings), fraction] = [
                {**trained, **columns, "majority_score": task.majority_score(training)} for columns, task in tested
            ]

    def cells(self, run: Planned) -> list[dict[str, Any]]:
        """The columns of a run's rows that are known beforehand, a row a test fraction."""
        graphs = self._graphs[_sampling(run.settings), run.settings.fraction]
        return [{"model": run.name, "metric": self.data.skeleton.metric, "run": run.key, **each} for each in graphs]

    def config(self) -> dict[str, Any]:
        """The whole request, resolved."""

        def without_axes(values: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in values.items() if name not in ("seed", "split", "fraction")}

        data = self.data.skeleton
        described = {"name": data.name, "level": data.level, "task": task_of(data).name, "metric": data.metric}
        return {
            "data": {**described, **degree_summary(data.graph), "fingerprint": self.fingerprint},
            "protocol": self.runs[0].settings.protocol,
            **self.request.model_dump(include={"preset", "seeds", "train_fractions", "test_fractions", "margin"}),
            "splits": self.splits,
            "models": {
                run.name: {
                    "model": run.model,
                    **{part: without_axes(run.identity[part]) for part in ("options", "settings")},
                    "code": run.identity["code"],
                }
                for run in self.runs[: len(self.names)]
            },
            "versions": versions(),
            "runs": [run.key for run in self.runs],
        }
