"""Checks of arguments that every layer shares."""

import difflib
from collections.abc import Iterable


def check_choice(what: str, value: object, choices: Iterable[object]) -> None:
    """Raise a ``ValueError`` that lists ``choices`` unless ``value`` is one of them."""
    known = list(choices)
    if value not in known:
        names = [str(choice) for choice in known]
        close = difflib.get_close_matches(str(value), names, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"unknown {what} {value!r}.{hint} Choose from: {', '.join(names)}.")


def check_counts(least: int = 1, **counts: object) -> None:
    """Refuse options that are not whole numbers of at least ``least``."""
    for name, value in counts.items():
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
