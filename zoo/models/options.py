"""Checking options that arrive as plain values, from the command line, a TOML file or a checkpoint."""

import inspect
import types
import typing
from collections.abc import Mapping
from typing import Any

_PLAIN = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "none"}


def check_types(parameters: Mapping[str, inspect.Parameter], options: Mapping[str, Any]) -> None:
    """Refuse a value that does not have its parameter's type, where that is made of plain types."""
    for name, value in options.items():
        annotation = parameters[name].annotation if name in parameters else Any
        is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
        allowed = typing.get_args(annotation) if is_union else (annotation,)
        fits = type(value) in allowed or (type(value) is int and float in allowed)
        if type(value) is int and abs(value) >= (limit := 2**63 if name == "seed" else 2**31):
            raise ValueError(f"{name} must be below {limit:,}, got {value}.")
        if not fits and all(kind in _PLAIN for kind in allowed):
            raise ValueError(f"{name} must be {' or '.join(_PLAIN[kind] for kind in allowed)}, got {value!r}.")


def plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with NumPy's and torch's scalars as Python's."""
    return {name: value.item() if getattr(value, "ndim", None) == 0 else value for name, value in options.items()}
