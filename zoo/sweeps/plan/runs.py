"""A request's runs, each with every setting resolved and a key that names exactly that work."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_choice
from zoo.models import registry
from zoo.models.builders import BUILT_IN
from zoo.models.presets import preset_options
from zoo.runs.settings import Settings, resolve
from zoo.sweeps.plan.request import Request

BASELINE = "mlp"
SHARED = ("protocol", "split", "sampler", "max_part_nodes")
"""The settings that decide splits and samples, and so must be the same for all models."""

SETTINGS = [field.name for field in dataclasses.fields(Settings)]
_AXES = {"fraction": "train_fractions", "num_nodes": "train_fractions", "seed": "seeds"}


@dataclass(frozen=True, eq=False)
class Planned:
    """One training. ``identity`` is all that its results depend on, as plain JSON, and ``key`` is the hash of that."""

    model: str
    settings: Settings
    options: dict[str, Any]
    identity: dict[str, Any]
    key: str


def planned(data: Dataset, model: str, given: Mapping[str, Any], fingerprints: Mapping[str, Any]) -> Planned:
    """The run that ``zoo.train`` makes of these options."""
    settings, own = resolve(data, model, None, given)
    parameters = {key: p for key, p in registry.parameters_of(model).items() if key not in ("in_feats", "out_feats")}
    options = {key: p.default for key, p in parameters.items() if p.default is not p.empty} | own
    resolved = dataclasses.asdict(settings)
    del resolved["max_hours"]  # it only refuses work, and raising it must not undo what is done
    try:
        text = json.dumps({**fingerprints, "model": model, "options": options, "settings": resolved}, sort_keys=True)
    except TypeError as error:
        raise ValueError(f"the options of {model} must be plain JSON: {error}.") from None
    return Planned(model, settings, options, json.loads(text), hashlib.sha256(text.encode()).hexdigest()[:20])


def check_options(run: Planned) -> None:
    """Refuse options that the model cannot be built with. A user's builder runs only in a worker, where it is safe."""
    if missing := sorted(registry.parameters_of(run.model).keys() - {"in_feats", "out_feats", *run.options}):
        raise ValueError(f"{run.model} needs {' and '.join(missing)}. Set it as an option.")
    if run.model in BUILT_IN:
        with torch.random.fork_rng(devices=[]):
            registry.build(run.model, in_feats=1, out_feats=1, **run.options)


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


def options_by_model(dataset: str, request: Request) -> dict[str, dict[str, Any]]:
    """For each model, the baseline last: the preset, then the common options that it takes, then its own."""
    models, common = list(dict.fromkeys(request.models + [BASELINE] * request.baseline)), request.options
    for model, own in request.model_options.items():
        check_choice("model in model_options", model, registry.names())
        if stray := [name for name in own if name in SHARED]:
            raise ValueError(f"all models see the same samples, so set {stray[0]} for all, and not for {model}.")
    for name in _AXES.keys() & set(common).union(*request.model_options.values()):
        raise ValueError(f"a sweep sets {name} itself. Give {_AXES[name]} instead.")
    taken = {model: {*SETTINGS, *registry.parameters_of(model)} - {"in_feats", "out_feats"} for model in models}
    for model in models:
        taken[model] |= set(common) if registry.takes_any_option(model) else set()
        taken[model] |= {f"model.{name}" for name in SETTINGS if name in registry.parameters_of(model)} & set(common)
    for name in common:
        check_choice(f"option for {', '.join(models)}:", name, sorted(set().union(*taken.values()) - set(_AXES)))
    return {
        model: {
            **preset,
            **{name: value for name, value in common.items() if name in taken[model]},
            **request.model_options.get(model, {}),
        }
        for model, preset in _preset_options(request.preset, dataset, models).items()
    }
