"""Models by name."""

import copy
import importlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from dgl_gt._runtime.checks import check_choice
from zoo.models.builders import BUILT_IN
from zoo.models.options import check_types, parameters_with_types, plain

Builder = TypeVar("Builder", bound=Callable[..., nn.Module])

_BUILDERS: dict[str, Callable[..., nn.Module]] = dict(BUILT_IN)


def register(name: str) -> Callable[[Builder], Builder]:
    """Decorate a function or class that builds a model from ``in_feats``, ``out_feats`` and options with defaults.

    The model is called as ``model(graph, features)``. Options must be plain JSON, since checkpoints store them.
    """

    def enrol(new: Builder) -> Builder:
        if name in _BUILDERS and _place_of(_BUILDERS[name]) != _place_of(new):  # a rerun cell defines it again
            raise ValueError(f"a model named {name!r} is already registered. Choose another name.")
        _BUILDERS[name] = new
        return new

    return enrol


def _place_of(function: Callable[..., nn.Module]) -> tuple[str | None, str]:
    function = getattr(function, "func", function)
    return function.__module__, getattr(function, "__qualname__", type(function).__qualname__)


def names() -> list[str]:
    """The registered models."""
    return list(_BUILDERS)


def builder(name: str) -> Callable[..., nn.Module]:
    """What was registered under a name."""
    check_choice("model", name, _BUILDERS)
    return _BUILDERS[name]


def parameters_of(name: str) -> dict[str, inspect.Parameter]:
    """A model's named options."""
    return {
        key: p
        for key, p in parameters_with_types(builder(name)).items()
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }


def options(name: str) -> dict[str, Any]:
    """A model's options that have defaults, with those."""
    return {key: p.default for key, p in parameters_of(name).items() if p.default is not p.empty}


def takes_any_option(name: str) -> bool:
    """Whether the builder has ``**options``."""
    return any(p.kind is p.VAR_KEYWORD for p in parameters_with_types(builder(name)).values())


def build(name: str, **given: Any) -> nn.Module:
    """Build a model, such as ``build("sgt-rpearl", in_feats=128, out_feats=5, hops=2)``.

    Every built-in model takes ``in_feats``, ``out_feats``, ``hidden``, ``num_layers``, ``dropout``, ``readout``,
    ``direction`` and ``edge_feats``. ``zoo.names()`` lists the models, and ``zoo.options(name)`` all options of one,
    with their defaults. ``docs/models.md`` says what each means.
    """
    parameters, given = parameters_of(name), plain(given)
    if name in BUILT_IN and "seed" not in parameters:  # so that a wrapper can hand it to any built-in
        given.pop("seed", None)
    for option in () if takes_any_option(name) else given:
        check_choice(f"{name} option", option, parameters)
    given = options(name) | given
    check_types(parameters, given)
    if missing := [key for key in parameters if key not in given]:
        raise ValueError(f"{name} needs {' and '.join(missing)}.")
    saved = json.loads(json.dumps({"name": name, **given}))
    model = _BUILDERS[name](**given)
    if not isinstance(model, nn.Module):
        raise TypeError(f"the builder of {name} must return a torch.nn.Module, got {type(model).__name__}.")
    model.__dict__["_zoo_config"] = saved
    return model


def config(model: nn.Module) -> dict[str, Any]:
    """The name and all options that ``build`` made this model from. For a ``Pipeline``, those of its model."""
    for module in (model, getattr(model, "model", None)):
        if hasattr(module, "_zoo_config"):  # a compiled module hands on its original's attributes
            return copy.deepcopy(module._zoo_config)  # type: ignore[union-attr, arg-type]
    raise ValueError(
        f"this {type(model).__name__} was not made by zoo.build. Register its builder and build it by name."
    )


def import_models(module: str | os.PathLike[str]) -> None:
    """Import a user's module, by name or as a ``.py`` file, so that it registers its models."""
    if not str(module).endswith(".py"):
        try:
            importlib.import_module(str(module))
        except ModuleNotFoundError as error:
            raise ValueError(f"cannot import {module}: {error}. For a file, give its path, ending in .py.") from error
        return
    path = Path(module).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"the module {module} does not exist.")
    if any(
        vars(loaded).get("__file__") == str(path) for loaded in list(sys.modules.values()) if inspect.ismodule(loaded)
    ):
        return
    spec = importlib.util.spec_from_file_location(f"dgl_gt_user_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[spec.name])
    except BaseException:
        del sys.modules[spec.name]
        raise


def describe(name: str) -> str:
    """The first line of a builder's docstring."""
    return (inspect.getdoc(_BUILDERS[name]) or "").partition("\n")[0]
