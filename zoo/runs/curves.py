"""A run's learning curves."""

import io
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


class _NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def learning_curves(metrics: Mapping[str, Any]) -> Figure:
    """The losses and the validation score by epoch, from what ``metrics.json`` holds."""
    figure = _NotebookFigure(figsize=(9, 3.2), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)
    curve = {name: [point[name] for point in metrics["validations"]] for name in ("epoch", "loss", "score")}
    losses.plot(range(1, metrics["epochs"] + 1), metrics["losses"], label="training")
    losses.plot(curve["epoch"], curve["loss"], ".-", label="validation")
    scores.plot(curve["epoch"], curve["score"], ".-", color="C1", label="validation")
    for axes, name in ((losses, "loss"), (scores, metrics["metric"])):
        axes.axvline(metrics["best_epoch"], color="gray", linestyle=":", label="best epoch")
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
