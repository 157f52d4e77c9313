"""The table of results, a row a cell, and its summaries over seeds and splits."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from dgl_gt.data.dataset import Metric
from dgl_gt.tasks.metrics import higher_is_better
from dgl_gt_datasets.tables.write import write_predictions
from zoo.runs.progress import printable

Row = dict[str, Any]

_GRAPH = ("nodes", "edges", "mean_degree", "isolated_share", "labelled")
COLUMNS = (
    *("model", "seed", "split", "train_fraction", "test_fraction"),
    *("metric", "score", "majority_score", "val", "status"),
    *(f"{part}_{name}" for part in ("train", "test") for name in _GRAPH),
    *("train_seconds", "context_seconds", "eval_seconds", "test_seconds", "epochs", "best_epoch"),
    *("peak_bytes", "gpu_peak_bytes", "run", "error"),
)


def row_of(known: Mapping[str, Any], training: Mapping[str, Any], test: Mapping[str, Any]) -> Row:
    """A cell's row, from what was known beforehand and the figures of its two steps."""
    merged = {**known, **training, **test}
    if not test and training.get("status", "done") == "done":
        merged["status"] = "pending"
    for name in ("peak_bytes", "gpu_peak_bytes"):
        merged[name] = max((step[name] for step in (training, test) if name in step), default=None)
    return {name: merged.get(name) for name in COLUMNS}


def write_csv(path: Path, rows: list[Row]) -> None:
    """Write ``results.csv``, with ``'`` before text that a spreadsheet would run."""
    lines = [{name: printable(x) if isinstance(x, str) else x for name, x in row.items()} for row in rows]
    write_predictions(path, pl.DataFrame(lines, infer_schema_length=None).to_dict(), overwrite=True)


class Spread(NamedTuple):
    """A column over the seeds and splits that have a score. ``std`` is the sample's, and None for one run."""

    mean: float
    std: float | None
    low: float
    high: float
    runs: int

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        std = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), std, min(values), max(values), len(values))

    def __str__(self) -> str:
        return f"{self.mean:.4f}" + ("" if self.std is None else f" ± {self.std:.4f}")


class Enough(NamedTuple):
    """A model's smallest training fraction within the margin of its largest, and the mean figures of both."""

    model: str
    fraction: float
    score: float
    seconds: float
    largest_fraction: float
    largest_score: float
    largest_seconds: float


@dataclass(frozen=True)
class SweepResult:
    """What ``zoo.sweep`` returns. ``rows`` are those of ``results.csv``; in a dry run they gain ``estimated_bytes``."""

    rows: list[Row]
    metric: Metric
    margin: float
    notes: list[str]

    def __repr__(self) -> str:
        return f"SweepResult({len(self.rows)} cells, {len(self.failed)} failed)"

    @property
    def failed(self) -> list[Row]:
        """The cells that failed or ran out of memory."""
        return [row for row in self.rows if row["status"] not in ("done", "pending")]

    @property
    def majority_name(self) -> str:
        """What ``majority_score`` is the score of."""
        return "majority class" if higher_is_better(self.metric) else "training mean"

    def axis(self, column: str) -> list[Any]:
        """The distinct values of a column, in the order of the rows."""
        return list(dict.fromkeys(row[column] for row in self.rows))

    def curve(
        self, model: str | None, column: str = "score", test_fraction: float | None = None
    ) -> dict[float, Spread]:
        """A column by training fraction, at one test fraction: by default the largest.

        Without a model it is read off the first model's rows, scored or not, which suits ``majority_score``.
        """
        at, values = test_fraction or max(self.axis("test_fraction")), defaultdict(list)
        for row in self.rows:
            wanted = row["model"] == (model or self.rows[0]["model"]) and row["test_fraction"] == at
            if wanted and row[column] is not None and (row["score"] is not None or not model):
                values[row["train_fraction"]].append(row[column])
        return {key: Spread.of(each) for key, each in sorted(values.items())}

    def summary(self) -> list[Row]:
        """A row for each model, training fraction and test fraction with a score: the fields of its ``Spread``."""
        return [
            {"model": model, "train_fraction": fraction, "test_fraction": at, **spread._asdict()}
            for model in self.axis("model")
            for at in self.axis("test_fraction")
            for fraction, spread in self.curve(model, test_fraction=at).items()
        ]

    def enough(self) -> list[Enough]:
        """For each model with a score on the largest test graph, the smallest fraction that is enough."""
        sign, found = 1 if higher_is_better(self.metric) else -1, []
        for model in self.axis("model"):
            if scores := self.curve(model):
                last, seconds = max(scores), self.curve(model, "train_seconds")
                first = min(at for at in scores if sign * (scores[last].mean - scores[at].mean) <= self.margin + 1e-12)
                found.append(
                    Enough(model, *(x for at in (first, last) for x in (at, scores[at].mean, seconds[at].mean)))
                )
        return found
