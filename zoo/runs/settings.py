"""A run's settings, from defaults that suit the data, then a preset, then what the user gives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_choice
from dgl_gt.sampling import Sampler, check_fraction
from dgl_gt.tasks import task_of
from dgl_gt.training import Schedule
from zoo.models import registry
from zoo.models.options import check_types, parameters_with_types, plain
from zoo.models.presets import preset_options


@dataclass(frozen=True, kw_only=True)
class Settings(Schedule):
    """Everything about a run but the model's own options. ``docs/training.md`` describes each."""

    protocol: Literal["paper", "full"] = "full"
    fraction: float = 1.0
    num_nodes: PositiveInt | None = None
    train_graph: Literal["sample", "whole"] = "sample"
    sampler: Sampler = "uniform"
    split: str = "random"
    max_part_nodes: PositiveInt | None = None
    context: bool = True
    context_hops: int = 4
    context_feature_hops: int = 2
    context_components: int = 16
    seed: NonNegativeInt = 0
    device: str = "cpu"
    max_hours: float = 1.0

    def __post_init__(self) -> None:
        check_types(_SETTINGS, vars(self))
        super().__post_init__()
        if self.num_nodes is not None and self.fraction != 1:
            raise ValueError("give the sample's size as fraction or as num_nodes, not both.")
        check_fraction(self.fraction)
        if self.protocol == "paper" and (self.context or self.train_graph == "whole"):
            raise ValueError(
                "context features and train_graph='whole' read the graph outside the training part, which the "
                "protocol 'paper' forbids. Use the protocol 'full'."
            )


_SMALL = 50_000  # nodes, up to which wide context features cost little memory
_HANDED_ON = ("direction", "readout", "dropout", "seed")  # to every builder that names them or has **options
_OWN = "model."  # marks a model's option that is named like a setting
_SETTINGS = parameters_with_types(Settings)


def _default_split(data: Dataset, full: bool) -> str:
    """The data's own split, except that the paper splits its benchmarks at random."""
    if data.splits and (full or not data.benchmark):
        return "official"
    return "stratified" if full and not data.benchmark else "random"  # a user's labels may be few, and classes rare


def _defaults(data: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults that depend on the kind of data and the protocol, never on the data's name."""
    full = given.get("protocol", "full") == "full"
    defaults: dict[str, Any] = {
        **task_of(data).defaults,
        "direction": "both" if data.directed else "undirected",
        "split": _default_split(data, full),
        "context": full,
        "context_feature_hops": 2 if data.directed else 3,  # with direction, each hop doubles the paths
        "context_components": 128 if data.graph.num_nodes() <= _SMALL else 16 if data.directed else 32,
        "sampler": "auto" if full else "uniform",
        "seed": 0,
    }
    if isinstance(epochs := given.get("epochs", defaults["epochs"]), int):
        defaults["validate_every"] = max(1, math.ceil(epochs / 10)) if full else 1
    return defaults


def resolve(
    data: Dataset, model: str, preset: str | None, options: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """Sort flat options into the run's settings and the model's options, less ``in_feats`` and ``out_feats``."""
    accepted = {name: p for name, p in registry.parameters_of(model).items() if name not in ("in_feats", "out_feats")}
    takes_any = registry.takes_any_option(model)
    given = {**({} if preset is None else preset_options(preset, data.name, model)), **plain(options)}
    defaults = _defaults(data, given)
    merged = defaults | given
    if defaults["readout"] is None and merged["readout"] is not None:
        raise ValueError(f"{data.name} labels {data.level}s, so it takes no readout, got {merged['readout']!r}.")
    own = {name: merged[name] for name in _HANDED_ON if takes_any or name in accepted}
    own |= {name.removeprefix(_OWN): value for name, value in given.items() if name not in _SETTINGS}
    for name in () if takes_any else own:
        check_choice(f"option for {model}", name, {**accepted, **_SETTINGS})
    settings = Settings(**{name: value for name, value in merged.items() if name in _SETTINGS})
    check_types(accepted, own)
    return settings, own
