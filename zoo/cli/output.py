"""What the commands print. Text from users' files is never read as markup or terminal codes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zoo.runs.progress import printable

_MOST_CLASSES = 20


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        shown = [f"{_text(key)}: {_text(each)}" for key, each in list(value.items())[:_MOST_CLASSES]]
        return ", ".join(shown + ["..."] * (len(value) > _MOST_CLASSES))
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def print_table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    """Rows in aligned columns."""
    from rich.console import Console
    from rich.table import Column, Table

    cells = [[_text(value) for value in row] for row in rows]
    columns = [Column(name, overflow="fold") for name in header or [""] * len(cells[0])]
    table = Table(*columns, box=None, show_header=bool(header), pad_edge=False)
    for row in cells:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_scores(result: Mapping[str, Any]) -> None:
    """Figures for each class (of many, for the rarest), and each metric beside those of the baselines."""
    if classes := result.get("classes"):
        shown = (
            classes if len(classes) <= _MOST_CLASSES else sorted(classes, key=lambda c: c["support"])[:_MOST_CLASSES]
        )
        print_table([list(row.values()) for row in shown], list(classes[0]))
        if len(shown) < len(classes):
            print(f"These are the {len(shown)} rarest of {len(classes)} classes.")
        if any(row["support"] and row["precision"] is None for row in classes):
            print("A class is never predicted. Rank by its probability, or train with --class-weights.")
        print()
    if scores := result["scores"]:
        constant = "always the mean" if "rmse" in scores else "always the majority"
        others = result.get("baselines") or {constant: result["majority"]}
        rows = [(name, score, *(each[name] for each in others.values())) for name, score in scores.items()]
        print_table(rows, ("metric", "model", *others))
    if "negatives" in result:
        print(result["negatives"])
