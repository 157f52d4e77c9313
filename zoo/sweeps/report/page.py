"""One HTML page that holds the figures and needs nothing else."""

import base64
import json
import operator
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from dgl_gt._runtime.files import write_text
from dgl_gt.memory import format_bytes
from zoo.sweeps.report.figures import write_figures
from zoo.sweeps.report.results import SweepResult


def _graphs(sweep: SweepResult, part: str) -> list[dict[str, Any]]:
    """The graph of the first model, seed and split at each fraction."""
    whose = operator.itemgetter("model", "seed", "split")
    rows = {row[f"{part}_fraction"]: row for row in sweep.rows if whose(row) == whose(sweep.rows[0])}
    return [{name.removeprefix(f"{part}_"): value for name, value in row.items()} for row in rows.values()]


def write_report(sweep: SweepResult, folder: Path, config: dict[str, Any]) -> None:
    """Write ``figures/`` and ``report.html``."""
    files = write_figures(sweep, folder / "figures")
    images = {name: base64.b64encode(file.read_bytes()).decode() for name, file in files.items()}
    loader = jinja2.PackageLoader("zoo.sweeps.report", "")
    pages = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters["bytes"] = format_bytes
    page = pages.get_template("report.html.jinja").render(
        sweep=sweep,
        config=config,
        config_text=json.dumps(config, indent=2, ensure_ascii=False),
        images=images,
        majority=sweep.curve(None, "majority_score"),
        graphs={part: _graphs(sweep, part) for part in ("train", "test")},
        failures=Counter((row["model"], row["train_fraction"], row["status"], row["error"]) for row in sweep.failed),
    )
    write_text(folder / "report.html", page.encode(errors="replace").decode())
