"""The figures' files, and one HTML page that holds them and needs nothing else."""

import base64
import json
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from dgl_gt._runtime.files import atomic_path, write_text
from dgl_gt.memory import format_bytes
from zoo.sweeps.report import figures
from zoo.sweeps.report.results import SweepResult
from zoo.sweeps.store.folder import FIGURES


def _graphs(sweep: SweepResult, part: str) -> list[dict[str, Any]]:
    """The graph of the first model and seed at each fraction."""
    first = sweep.rows[0]["model"], sweep.rows[0]["seed"]
    rows = {row[f"{part}_fraction"]: row for row in sweep.rows if (row["model"], row["seed"]) == first}
    return [{name.removeprefix(f"{part}_"): value for name, value in row.items()} for row in rows.values()]


def write_report(sweep: SweepResult, folder: Path, config: dict[str, Any]) -> None:
    """Write ``figures/`` and ``report.html``."""
    images = {}
    for name in FIGURES:
        content = figures.png(getattr(figures, name), sweep)
        with atomic_path(folder / "figures" / f"{name}.png") as temporary:
            temporary.write_bytes(content)
        images[name] = base64.b64encode(content).decode()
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
