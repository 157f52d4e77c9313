"""The data options as parameters of a command."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from zoo.runs.source import DataOptions


def with_data(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's parameter ``data`` to the user as all the ``DataOptions``."""
    shared = inspect.signature(DataOptions).parameters

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(data=DataOptions(**{name: options.pop(name) for name in shared}), **options)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "data"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
