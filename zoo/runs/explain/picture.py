"""An explanation as bars."""

import math
from collections.abc import Sequence

import polars as pl
from matplotlib.figure import Figure

MOST_PANELS = 12
_FOR, _AGAINST = "#2a78b5", "#d1603d"


def _short(text: str, length: int) -> str:
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= length else text[: length - 3] + "..."


def draw(parts: Sequence[pl.DataFrame], titles: Sequence[str], unit: str) -> Figure:
    """A panel for each of the first ids, with a bar for each row of its part of the table."""
    parts = parts[:MOST_PANELS]
    across, height = min(2, len(parts)), 1.2 + 0.22 * max(map(len, parts))
    down = math.ceil(len(parts) / across)
    figure = Figure(figsize=(7.5 * across, height * down), layout="constrained")
    for number, (part, title) in enumerate(zip(parts, titles, strict=False)):
        axes, effects = figure.add_subplot(down, across, number + 1), part["effect"].to_list()
        axes.barh(range(len(part)), effects, color=[_FOR if each > 0 else _AGAINST for each in effects])
        rows = part.select("kind", "name", "value").iter_rows()
        texts = [_short(f"{kind} {name}" + (f": {value}" if value else ""), 60) for kind, name, value in rows]
        axes.set_yticks(range(len(part)), texts, parse_math=False, fontsize=8)
        axes.set_title(_short(title, 50), parse_math=False)
        axes.set_xlabel(f"{unit} lost without it")
        axes.axvline(0, color="black", linewidth=0.6)
        axes.invert_yaxis()
    return figure
