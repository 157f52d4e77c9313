"""The paper's figures for a sweep. They are drawn without pyplot, so they need no display and change no state."""

import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from dgl_gt._runtime.files import atomic_path
from dgl_gt.tasks.metrics import higher_is_better
from zoo.runs.progress import printable
from zoo.sweeps.plan.runs import BASELINE
from zoo.sweeps.report.results import SweepResult

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a model's name is text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}
_MARKERS = "os^Dv<>Ph"
_MOST_LABELS = 8  # of a heatmap's side, for every cell to show its value


def _label(model: str) -> str:
    text = printable(model)
    return text if len(text) <= 30 else f"{text[:27]}..."


def heatmaps(sweep: SweepResult) -> Figure:
    """The mean score by training and test fraction, a panel a model, on one colour scale. Grey cells have none."""
    models, train, test = sweep.axis("model"), *(sorted(sweep.axis(f"{part}_fraction")) for part in ("train", "test"))
    grids = np.full((len(models), len(test), len(train)), np.nan)
    for panel, model in enumerate(models):
        for row, at in enumerate(test):
            for fraction, spread in sweep.curve(model, test_fraction=at).items():
                grids[panel, row, train.index(fraction)] = spread.mean
    known = grids[np.isfinite(grids)]
    low, high = (known.min(), known.max()) if known.size else (0, 1)
    norm = matplotlib.colors.Normalize(low, max(high, low + 1e-3))
    colours = matplotlib.colormaps["viridis" if higher_is_better(sweep.metric) else "viridis_r"].with_extremes(
        bad="0.85"
    )
    rows = math.ceil(len(models) / 4)
    columns = math.ceil(len(models) / rows)
    figure = Figure((2.9 * columns + 0.9, 2.8 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(models))]
    for axes, model, grid in zip(panels, models, grids, strict=True):
        image = axes.imshow(grid, cmap=colours, norm=norm, origin="lower", aspect="auto")
        axes.set(title=_label(model), xlabel="training fraction", ylabel="test fraction")
        for axis, fractions in ((axes.xaxis, train), (axes.yaxis, test)):
            ticks = range(len(fractions) - 1, -1, -math.ceil(len(fractions) / 7))
            axis.set_ticks(ticks, [f"{fractions[tick]:g}" for tick in ticks])
        axes.tick_params("x", labelrotation=45 if len(train) > 5 else 0)
        if max(grid.shape) <= _MOST_LABELS:
            for row, column in np.argwhere(np.isfinite(grid)):
                value = grid[row, column]
                ink = "black" if colours(norm(value))[1] > 0.6 else "white"
                text = f"{value:.2f}" if abs(value) < 10 else f"{value:.3g}"
                axes.text(column, row, text, ha="center", va="center", color=ink, size=min(9, 52 / len(train)))
    figure.colorbar(image, ax=panels, label=sweep.metric)
    return figure


def _curves(sweep: SweepResult, column: str, label: str) -> Figure:
    """Each model's score on the largest test graph against a column, with a standard deviation to each side."""
    figure = Figure((6.6, 3.6), layout="constrained")
    axes, lines, names = figure.add_subplot(), [], []
    for number, model in enumerate(sweep.axis("model")):
        if scores := sweep.curve(model):
            x = [spread.mean for spread in sweep.curve(model, column).values()]
            mean, std = np.array([(spread.mean, spread.std or 0.0) for spread in scores.values()]).T
            low, high = mean - std, mean + std
            colour = "0.45" if model == BASELINE else f"C{number % 10}"
            lines += axes.plot(x, mean, color=colour, marker=_MARKERS[number % len(_MARKERS)], markersize=4)
            names.append(_label(model))
            if column == "train_fraction":
                axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.vlines(x, low, high, color=colour, alpha=0.5, linewidth=1)
    if majority := sweep.curve(None, "majority_score"):
        style: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}
        if column == "train_fraction" and len(majority) > 1:
            lines += axes.plot(list(majority), [spread.mean for spread in majority.values()], **style)
        else:
            lines.append(axes.axhline(majority[max(majority)].mean, **style))
        names.append(sweep.majority_name)
    axes.set(xlabel=label, ylabel=f"{sweep.metric} at test fraction {max(sweep.axis('test_fraction')):g}")
    axes.grid(alpha=0.25)
    figure.legend(lines, names, loc="outside right center", frameon=False)
    return figure


def score_by_fraction(sweep: SweepResult) -> Figure:
    """The paper's figure 3."""
    return _curves(sweep, "train_fraction", "training fraction")


def score_by_time(sweep: SweepResult) -> Figure:
    """What each score cost, a point a training fraction."""
    figure = _curves(sweep, "train_seconds", "training time in seconds (a point a training fraction)")
    if sweep.enough():
        axes = figure.axes[0]
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    return figure


def write_figures(sweep: SweepResult, folder: Path) -> dict[str, Path]:
    """Write the three figures as PNG files, and give these by name."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        for draw in (heatmaps, score_by_fraction, score_by_time):
            files[draw.__name__] = folder / f"{draw.__name__}.png"
            with atomic_path(files[draw.__name__]) as temporary:
                draw(sweep).savefig(temporary, dpi=130)
    return files
