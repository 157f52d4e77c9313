"""A request's runs, each with every setting resolved and a key that names exactly that work."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_choice
from zoo.models import registry
from zoo.models.builders import BUILT_IN
from zoo.models.presets import preset_options
from zoo.runs.settings import WIDTHS, Settings, check_builds, resolve
from zoo.runs.source import assigned
from zoo.sweeps.plan.request import Request

BASELINE = "mlp"
SHARED = ("protocol", "split", "sampler", "max_part_nodes")
"""The settings that decide splits and samples, and so must be the same for all models."""

SETTINGS = [field.name for field in dataclasses.fields(Settings)]
_AXES = {"fraction": "train_fractions", "num_nodes": "train_fractions", "seed": "seeds"}


@dataclass(frozen=True, eq=False)
class Planned:
    """One training. ``identity`` is all that its results depend on, as plain JSON, and ``key`` is the hash of that.

    ``name`` is what the results call it: its model's name, or that of a variant.
    """

    name: str
    model: str
    settings: Settings
    options: dict[str, Any]
    identity: dict[str, Any]
    key: str


def planned(
    data: Dataset, model: str, given: Mapping[str, Any], fingerprints: Mapping[str, Any], name: str = ""
) -> Planned:
    """The run that ``zoo.train`` makes of these options."""
    settings, own = resolve(data, model, None, given)
    options = {key: value for key, value in registry.options(model).items() if key not in WIDTHS} | own
    resolved = dataclasses.asdict(settings)
    del resolved["max_hours"]  # it only refuses work, and raising it must not undo what is done
    try:
        text = json.dumps({**fingerprints, "model": model, "options": options, "settings": resolved}, sort_keys=True)
    except TypeError as error:
        raise ValueError(f"the options of {model} must be plain JSON: {error}.") from None
    key = hashlib.sha256(text.encode()).hexdigest()[:20]
    return Planned(name or model, model, settings, options, json.loads(text), key)


def check_options(run: Planned) -> None:
    """Refuse options that the model cannot be built with. A user's builder runs only in a worker, where it is safe."""
    if missing := sorted(registry.parameters_of(run.model).keys() - {*WIDTHS, *run.options}):
        raise ValueError(f"{run.model} needs {' and '.join(missing)}. Set it as an option.")
    check_builds(run.model, run.options)


def _preset_options(preset: str | None, dataset: str, models: list[str]) -> dict[str, dict[str, Any]]:
    """A user's model or the baseline, where the preset lacks it, takes only the preset's splits and samples."""
    if preset is None:
        return {model: {"protocol": "paper"} for model in models}
    found, errors = {}, []
    for model in dict.fromkeys([*models, BASELINE]):
        try:
            found[model] = preset_options(preset, dataset, model)
        except ValueError as error:
            if model != BASELINE and model in BUILT_IN:
                raise
            errors.append(error)
    if not found:
        raise errors[0]
    shared = {name: value for name, value in next(iter(found.values())).items() if name in SHARED}
    return {model: found.get(model, shared) for model in models}


def _variant(name: str, model_options: Mapping[str, Mapping[str, Any]]) -> tuple[str, dict[str, Any]]:
    """The model behind a name, and its own options. ``sgt:hops=2`` is ``sgt`` with that one, after those of ``sgt``."""
    own = dict(model_options.get(name, {}))
    model, *assignments = str(own.get("model", name)).split(":")
    check_choice("model", model, registry.names())
    if name in registry.names() and model != name:
        raise ValueError(f"{name} is a model's name, so it cannot stand for {model}. Give the variant another.")
    own = {**model_options.get(model, {}), **assigned(assignments), **own}
    own.pop("model", None)
    if stray := [key for key in own if key in SHARED]:
        raise ValueError(f"all models see the same samples, so set {stray[0]} for all, and not for {name}.")
    return model, own


def _takes(model: str, option: str) -> bool:
    """Whether an option is one of a run or of this model, where ``model.lr`` is a builder's own ``lr``."""
    own = registry.parameters_of(model).keys() - WIDTHS
    return option in SETTINGS or option.removeprefix("model.") in own or registry.takes_any_option(model)


def variants(dataset: str, request: Request) -> dict[str, tuple[str, dict[str, Any]]]:
    """By name, the baseline last: a model, and the preset, then the common options that it takes, then its own."""
    names = dict.fromkeys(request.models + [BASELINE] * request.baseline)
    known = {name: _variant(name, request.model_options) for name in (*names, *request.model_options)}
    models = list(dict.fromkeys(known[name][0] for name in names))
    for option in _AXES.keys() & set(request.options).union(*(own for _, own in known.values())):
        raise ValueError(f"a sweep sets {option} itself. Give {_AXES[option]} instead.")
    for option in request.options:
        if not any(_takes(model, option) for model in models):
            choices = set(SETTINGS).union(*map(registry.parameters_of, models)) - {*WIDTHS, *_AXES}
            check_choice(f"option for {', '.join(models)}:", option, sorted(choices))
    presets, found = _preset_options(request.preset, dataset, models), {}
    for name in names:
        model, own = known[name]
        common = {option: value for option, value in request.options.items() if _takes(model, option)}
        found[name] = model, presets[model] | common | own
    return found


def splits_of(data: Dataset, split: str) -> list[str]:
    """The splits that a name stands for: ``official:all`` and ``kfold:all[/N]`` are several."""
    if split == "official:all":  # without any, the split itself says what is wrong
        return [f"official:{number}" for number in range(len(data.splits) or 1)]
    if folds := re.fullmatch(r"kfold:all(?:/([1-9]\d*))?", split):
        count = int(folds[1] or 10)
        return [f"kfold:{fold}/{count}" for fold in range(count)]
    return [split]
