"""What travels between a sweep and its workers. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Job:
    """One run's remaining work: training unless ``weights`` (a checkpoint's bytes) are given, then scoring."""

    key: str
    model: str
    options: dict[str, Any]
    test_fractions: tuple[float, ...]
    weights: bytes | None = None


@dataclass(frozen=True)
class Outcome:
    """The result of training (``test_fraction`` is None) or of one scoring.

    ``figures`` is plain JSON. Its ``status`` is ``done``, ``failed`` or ``out-of-memory``.
    """

    key: str
    test_fraction: float | None
    figures: dict[str, Any]
    weights: bytes | None = None


def failure(error: str, out_of_memory: bool = False) -> dict[str, Any]:
    """The figures of a step that did not finish."""
    return {"status": "out-of-memory" if out_of_memory else "failed", "error": error}
