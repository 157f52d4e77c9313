"""Matching column names as people write them, and listing values in messages."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence

# Neo4j's headers: name:type, or name:ROLE(id space).
_NEO4J = re.compile(
    r"(.*)(?:(:(?:ID|START_ID|END_ID|IGNORE))(?:\(.*\))?|"
    r":(?i:int|long|float|double|boolean|byte|short|char|string|(?:local)?(?:date|time|datetime))(?:\[\])?)(?:\{.*\})?"
)


def fold(name: str) -> str:
    """A name without its case and spacing: ``" Node ID"`` and ``"node_id"`` fold alike."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def readings(column: str) -> set[str]:
    """The folded names that a column answers to: also without a comment's ``#``, and Neo4j's name and role."""
    typed = _NEO4J.fullmatch(column.strip())
    return {fold(name) for name in (column, column.lstrip("#% "), *(typed.groups() if typed else ())) if name}


def several(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """No name, one or several."""
    return (names,) if isinstance(names, str) else tuple(names or ())


def listing(values: Sequence[object], limit: int = 8) -> str:
    """The first few values, for a message."""
    shown = ", ".join(repr(value)[:60] for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def count(number: int, noun: str) -> str:
    """``"1 row"``, ``"1,200 rows"``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_distinct(names: Sequence[str], where: str) -> None:
    """Refuse a table in which two columns have one name."""
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{where} has more than one column named {listing(repeated)}. Rename or remove the repeats.")


def check_names(names: Sequence[str], where: str) -> None:
    """Refuse a header with repeats, or with a name that polars would take for a pattern."""
    check_distinct(names, where)
    if patterns := [name for name in names if name.startswith("^") and name.endswith("$")]:
        raise ValueError(f"in {where}, a column's name cannot be like {patterns[0]!r}. Remove its ^ or its $.")


def missing_column(name: str, present: Sequence[str], where: str, way_out: str) -> ValueError:
    """The error for a column that is not there."""
    close = difflib.get_close_matches(name, present, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return ValueError(
        f"{where} has no column {name!r}.{hint} It has {count(len(present), 'column')}: {listing(present)}. {way_out}"
    )


def is_named_after(column: str, kind: str) -> bool:
    """Whether a column's name is that of a kind of node, as ``user``, ``user_id`` and ``userId`` are for ``users``."""
    stems = [re.sub(r"s?(_?id)?$", "", fold(name)) for name in (column, kind)]
    return bool(stems[0]) and stems[0] == stems[1]
