"""A trained pipeline together with its data and figures."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from dgl_gt import Dataset
from dgl_gt._runtime.devices import resolve_device
from dgl_gt._runtime.jit import clock
from dgl_gt.data.source import Source
from dgl_gt.summary import degree_summary
from dgl_gt.tasks import task_of
from zoo.runs.checkpoint import Saved, load_pipeline
from zoo.runs.folder import write_finished_run
from zoo.runs.pipeline import Pipeline
from zoo.runs.protocols import Protocol
from zoo.runs.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REPORTED = ("scores", "majority", "classes", "baselines", "negatives")


@dataclass(eq=False, repr=False)
class Run:
    """A trained pipeline, with the figures that ``metrics.json`` holds.

    Attributes:
        encoded: its data, whose features may be ``RowBlocks``.
        outputs: on one undated graph under ``full``, those of the rows outside the training part.
    """

    pipeline: Pipeline
    metrics: dict[str, Any]
    encoded: Dataset
    protocol: Protocol
    outputs: Tensor | None = None

    def __repr__(self) -> str:
        found = self.metrics
        val, test = ("none" if found[part] is None else f"{found[part]:.4f}" for part in ("val", "test"))
        return (
            f"Run of {found['model']['name']} on {found['dataset']!r}: {found['metric']} {val} val, {test} test\n"
            f"  {found['train_graph']['labelled']:,} labels of the split {found['split']['name']!r}; best epoch "
            f"{found['best_epoch']} of {found['epochs']}, in {found['train_seconds']:.1f} s"
        )

    @functools.cached_property
    def data(self) -> Dataset:
        """Its data, with the features in memory."""
        x = self.encoded.features
        return self.encoded if isinstance(x, Tensor) else replace(self.encoded, features=x.to_dense())

    def plot(self) -> "Figure":
        """The learning curves."""
        from zoo.runs.curves import learning_curves

        return learning_curves(self.metrics)

    @classmethod
    def restore(cls, source: Source, saved: Saved, metrics: dict[str, Any], device: str = "cpu") -> "Run":
        """The run that trained a saved pipeline on this very data, with a split that its settings name."""
        pipeline = load_pipeline(saved).to(resolve_device(device))
        data = source.encode(pipeline.encoding, streamed=True)[0]
        return cls(pipeline, metrics, data, Protocol(data, Settings(**pipeline.description.run["settings"])))

    def score(self, test_fraction: float = 1.0) -> dict[str, Any]:
        """The score on the test graph at this fraction, with that graph's size and degrees under ``"graph"``."""
        protocol, settings = self.protocol, self.protocol.settings
        known = protocol.known_labels(self.encoded) if settings.known_labels else None
        part, known = protocol.tested(self.encoded, test_fraction, known)
        report = self.pipeline.report(part, known, precision=settings.precision, max_hours=settings.max_hours)
        return {**report, "graph": degree_summary(part.graph)}

    def finish(self, out: str | os.PathLike[str] | None = None) -> None:
        """Add the test scores to ``metrics``, and with ``out`` write the run to that folder."""
        if len(self.protocol.split.test):
            start = clock()
            if self.outputs is None:
                result = self.score()
            else:
                result = task_of(self.protocol.tested(self.protocol.data)[0]).report(
                    self.pipeline.decisions(self.outputs)
                )
            self.metrics["eval_seconds"] += clock() - start
            self.metrics |= {"test": result["score"], **{key: result[key] for key in _REPORTED if key in result}}
        self.metrics["status"] = "finished"
        if out is not None:
            write_finished_run(Path(out), self.pipeline, self.metrics)
