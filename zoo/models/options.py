"""Checking options that arrive as plain values, from the command line, a TOML file or a checkpoint."""

import contextlib
import functools
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

import pydantic


@functools.cache
def parameters_with_types(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of a function or class, with annotations that are text evaluated where their names exist."""
    source = inspect.unwrap(function.__init__ if inspect.isclass(function) else getattr(function, "func", function))
    scope = getattr(source, "__globals__", None) or vars(sys.modules[type(source).__module__])
    parameters = dict(inspect.signature(function).parameters)
    for name, parameter in parameters.items():
        if isinstance(parameter.annotation, str):
            with contextlib.suppress(NameError):  # imported only for type checkers
                parameters[name] = parameter.replace(annotation=eval(parameter.annotation, scope))
    return parameters


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    with contextlib.suppress(pydantic.PydanticSchemaGenerationError):  # no annotation, or one that JSON cannot have
        if not isinstance(annotation, str):
            return pydantic.TypeAdapter(annotation)
    return pydantic.TypeAdapter(Any)


def check_types(parameters: Mapping[str, inspect.Parameter], options: Mapping[str, Any]) -> None:
    """Refuse a value that is not plain JSON, which is what a checkpoint holds, or not of its parameter's type."""
    for name, value in options.items():
        if type(value) is int and abs(value) >= (limit := 2**63 if name == "seed" else 2**31):
            raise ValueError(f"{name} must be below {limit:,}, got {value}.")
        try:
            text = json.dumps(value)
            if name in parameters and value is not parameters[name].default:
                _adapter(parameters[name].annotation).validate_json(text, strict=True)
        except TypeError as error:
            raise ValueError(f"{name} must be plain JSON, so that a checkpoint can hold it: {error}.") from None
        except pydantic.ValidationError as error:
            wanted = error.errors()[0]["msg"].replace("Input should", "must").replace("valid integer", "whole number")
            raise ValueError(f"{name} {wanted.replace('valid ', '')}, got {value!r}.") from None


def plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with NumPy's and torch's scalars as Python's."""
    return {name: value.item() if getattr(value, "ndim", None) == 0 else value for name, value in options.items()}
