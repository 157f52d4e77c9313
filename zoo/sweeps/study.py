"""From a request to its runs, each with every setting resolved and a key that names exactly that work."""

import dataclasses
import functools
import hashlib
import inspect
import json
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import dgl_gt
import dgl_gt_datasets
import zoo
from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_choice
from zoo.models import registry
from zoo.models.presets import preset_options
from zoo.runs.settings import Settings, resolve
from zoo.runs.training import assemble, describe
from zoo.sweeps.user_code import UserCode, builder_of

PAPER_GRID = tuple(step / 20 for step in range(1, 21))
BASELINE = "mlp"
REVISION = 0
"""Raise it with a change of results that a rehearsal cannot show, such as one on large graphs only."""
SHARED = ("protocol", "split", "sampler", "max_part_nodes")
"""The settings that decide splits and samples, and so must be the same for all models."""

_AXES = {"fraction": "train_fractions", "num_nodes": "train_fractions", "seed": "seeds"}


@dataclass(frozen=True, eq=False)
class Planned:
    """One training. ``identity`` is all that its results depend on, and ``key`` is the hash of that.

    ``defaults`` are the values that its settings and options have when only the protocol is given.
    """

    model: str
    settings: Settings
    options: dict[str, Any]
    identity: dict[str, Any]
    key: str
    defaults: dict[str, Any]


def _several(name: str, values: Any) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    if not (listed := list(values) if several else [values]):
        raise ValueError(f"{name} is empty. Give at least one.")
    return listed


def fractions_of(name: str, values: Iterable[float]) -> list[float]:
    """Distinct and ascending, and rounded so that ``3 * 0.1`` is 0.3."""
    for value in (listed := _several(name, values)):
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < round(float(value), 10) <= 1:
            raise ValueError(f"{name} must be numbers in (0, 1], got {value!r}. For 10% of the nodes, pass 0.1.")
    return sorted({round(float(value), 10) for value in listed})


def seeds_of(values: Iterable[int]) -> list[int]:
    """Distinct and ascending."""
    for value in (listed := _several("seeds", values)):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
            raise ValueError(f"seeds must be whole numbers from 0, such as 0,1,2, got {value!r}.")
    return sorted({int(value) for value in listed})


def models_of(values: Iterable[str], baseline: bool) -> list[str]:
    """Distinct and in the order given, with the baseline last if it is not among them."""
    for value in (listed := _several("models", values)):
        check_choice("model", value, registry.names())
    return list(dict.fromkeys([*listed, *[BASELINE] * baseline]))


def _preset_options(preset: str | None, dataset: str, models: list[str]) -> dict[str, dict[str, Any]]:
    """A user's model or the baseline, where the preset lacks it, takes only the preset's splits and samples."""
    if preset is None:
        return {model: {} for model in models}
    found, errors = {}, []
    for model in dict.fromkeys([*models, BASELINE]):
        try:
            found[model] = preset_options(preset, dataset, model)
        except ValueError as error:
            if model != BASELINE and builder_of(model) is None:
                raise
            errors.append(error)
    if not found:
        raise errors[0]
    shared = {name: value for name, value in next(iter(found.values())).items() if name in SHARED}
    return {model: found.get(model, shared) for model in models}


def options_by_model(
    dataset: str,
    models: list[str],
    preset: str | None,
    common: Mapping[str, Any],
    own: Mapping[str, Mapping[str, Any]],
) -> dict[str, dict[str, Any]]:
    """For each model: the preset, then those of the ``common`` options that it takes, then its ``own``."""
    for model, options in own.items():
        check_choice("model in model_options", model, registry.names())
        if not isinstance(options, Mapping):
            raise ValueError(f"the options of {model} must be a table of names and values, got {options!r}.")
        if stray := [name for name in options if name in SHARED]:
            raise ValueError(f"all models see the same samples, so set {stray[0]} for all, and not for {model}.")
    for name in (*common, *(name for options in own.values() for name in options)):
        if name in _AXES:
            raise ValueError(f"a sweep sets {name} itself. Give {_AXES[name]} instead.")
    settings = inspect.signature(Settings).parameters
    taken = {model: {*settings, *registry.parameters_of(model)} - {"in_feats", "out_feats"} for model in models}
    for model in filter(registry.takes_any_option, models):
        taken[model] |= set(common)
    for name in common:
        check_choice(f"option for {', '.join(models)}:", name, sorted(set().union(*taken.values()) - set(_AXES)))
    presets = _preset_options(preset, dataset, models)
    return {
        model: {
            **({"protocol": "paper"} if preset is None else {}),  # a preset means what it does to train
            **presets[model],
            **{name: value for name, value in common.items() if name in taken[model]},
            **own.get(model, {}),
        }
        for model in models
    }


def plan(
    data: Dataset, fingerprint: str, given: Mapping[str, Mapping[str, Any]], seeds: list[int], fractions: list[float]
) -> list[Planned]:
    """Every run, seed after seed and small before large, so that an unfinished sweep already shows a whole picture."""
    code = {model: UserCode(builder).fingerprint for model in given if (builder := builder_of(model)) is not None}
    runs = [
        _planned(data, model, {**options, "seed": seed, "fraction": fraction}, fingerprint, code.get(model))
        for seed in seeds
        for fraction in fractions
        for model, options in given.items()
    ]
    for run in runs[: len(given)]:
        for name in SHARED:
            if (value := getattr(run.settings, name)) != (first := getattr(runs[0].settings, name)):
                raise ValueError(
                    f"all models must see the same samples, but the preset gives {name}={first!r} to "
                    f"{runs[0].model} and {value!r} to {run.model}. Set {name} for all."
                )
        if run.model not in code:  # a user's builder runs only in a worker, where it can do no harm
            with torch.random.fork_rng(devices=[]):
                assemble(run.model, run.options, describe(data, run.settings))
    return runs


@functools.cache
def _library() -> str:
    """A hash of this library's source. A run that was stored under another is used only after a rehearsal."""
    folders = [Path(package.__path__[0]) for package in (dgl_gt, dgl_gt_datasets, zoo)]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:32]


def _planned(data: Dataset, model: str, given: dict[str, Any], fingerprint: str, code: str | None) -> Planned:
    settings, own = resolve(data, model, None, given)
    parameters = {key: p for key, p in registry.parameters_of(model).items() if key not in ("in_feats", "out_feats")}
    declared = {key: p.default for key, p in parameters.items() if p.default is not p.empty}
    options = declared | own
    usual, usual_options = resolve(data, model, None, {"protocol": settings.protocol})
    if missing := [key for key in parameters if key not in options]:
        raise ValueError(f"{model} needs {' and '.join(missing)}. Set it as an option.")
    resolved = dataclasses.asdict(settings)
    del resolved["max_hours"]  # it only refuses work, and raising it must not undo what is done
    identity = {"data": fingerprint, "model": model, "code": code, "library": _library(), "revision": REVISION}
    try:
        text = json.dumps({**identity, "options": options, "settings": resolved}, sort_keys=True)
    except TypeError as error:
        raise ValueError(f"the options of {model} must be plain JSON: {error}.") from None
    key, defaults = hashlib.sha256(text.encode()).hexdigest()[:20], dataclasses.asdict(usual) | declared | usual_options
    return Planned(model, settings, options, json.loads(text), key, defaults)
