"""A run's settings, from defaults that suit the data, then a preset, then what the user gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_choice
from dgl_gt.sampling import Sampler, check_fraction
from dgl_gt.tasks import task_of
from dgl_gt.training import Schedule
from zoo.models import registry
from zoo.models.builders import BUILT_IN
from zoo.models.options import check_types, parameters_with_types, plain
from zoo.models.presets import preset_models, preset_options
from zoo.runs.defaults import default_model, default_options, encoding_options


@dataclass(frozen=True, kw_only=True)
class Settings(Schedule):
    """Everything about a run but the model's own options. ``docs/training.md`` describes each."""

    protocol: Literal["paper", "full"] = "full"
    fraction: float = 1.0
    num_nodes: PositiveInt | None = None
    train_graph: Literal["sample", "neighbors", "whole"] = "sample"
    sampler: Sampler = "uniform"
    split: str = "random"
    max_part_nodes: PositiveInt | None = None
    context: bool = True
    context_hops: int = 4
    context_feature_hops: int = 2
    context_components: int = 16
    context_height_steps: int = 0
    known_labels: bool = False
    input_width: NonNegativeInt = 0
    input_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.4
    input_penalty: NonNegativeFloat = 0.3
    members: PositiveInt = 1
    blend: bool = False
    seed: NonNegativeInt = 0
    device: str = "cpu"
    max_hours: float = 1.0

    def __post_init__(self) -> None:
        check_types(_SETTINGS, vars(self))
        super().__post_init__()
        if self.num_nodes is not None and self.fraction != 1:
            raise ValueError("give the sample's size as fraction or as num_nodes, not both.")
        check_fraction(self.fraction)
        if self.protocol == "paper" and (self.context or self.input_width or self.train_graph != "sample"):
            raise ValueError(
                "context features, input_width and a train_graph beyond the sample read the graph outside the training "
                "part, which the protocol 'paper' forbids. Use the protocol 'full'."
            )
        if self.known_labels and not self.input_width:
            raise ValueError(
                "known_labels needs the nodes of one graph, the protocol 'full' and an input_width above 0, such as 64."
            )

    @property
    def chooses(self) -> bool:
        """Whether validation labels may decide anything."""
        return self.validate_every < self.epochs


_HANDED_ON = ("direction", "readout", "dropout", "seed")  # to every builder that names them or has **options
WIDTHS = {"in_feats", "out_feats", "edge_feats"}  # the data decides them
_OWN = "model."  # marks a model's option that is named like a setting
_NOT_FOR_LINKS = ("known_labels", "blend", "class_weights", "max_part_nodes")
_SETTINGS = parameters_with_types(Settings)


def check_builds(model: str, options: Mapping[str, Any]) -> None:
    """Refuse options that a built-in model cannot be built with, before any work is done."""
    if model in BUILT_IN:
        with torch.random.fork_rng(devices=[]):
            registry.build(model, in_feats=1, out_feats=1, **options)


def choose_model(data: Dataset, preset: str | None, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The model of a run that names none, and the options with that model's own. A preset's is the one it covers."""
    name, own = default_model(data, options)
    if preset is not None:
        if name not in preset_models(preset, data.name):
            return "sgt-rpearl", dict(options)
        chosen = preset_options(preset, data.name, name)
        own = default_model(data, chosen | dict(options))[1] | chosen
    return name, own | dict(options)


def resolve(
    data: Dataset, model: str, preset: str | None, options: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """Sort flat options into the run's settings and the model's options, less its ``WIDTHS``."""
    accepted = {name: p for name, p in registry.parameters_of(model).items() if name not in WIDTHS}
    takes_any = registry.takes_any_option(model)
    given = {**({} if preset is None else preset_options(preset, data.name, model)), **plain(options)}
    defaults = default_options(data, given)
    merged = defaults | given
    if defaults["readout"] is None and merged["readout"] is not None:
        raise ValueError(f"{data.name} labels {data.level}s, so it takes no readout, got {merged['readout']!r}.")
    own = {name: merged[name] for name in _HANDED_ON if takes_any or name in accepted}
    if model in BUILT_IN:
        own |= {name: value for name, value in encoding_options(data, merged["context"]).items() if name in accepted}
    own |= {name.removeprefix(_OWN): value for name, value in given.items() if name not in _SETTINGS}
    for name in () if takes_any else own:
        check_choice(f"option for {model}", name, {**accepted, **_SETTINGS})
    settings = Settings(**{name: value for name, value in merged.items() if name in _SETTINGS})
    if (settings.input_width or settings.train_graph == "neighbors") and not task_of(data).one_graph:
        raise ValueError(
            f"input_width and train_graph='neighbors' are for nodes, but {data.name} labels {data.level}s."
        )
    if data.level == "link":
        _check_for_links(data, settings)
    if settings.blend and data.level == "node" and not settings.input_width:
        raise ValueError("for nodes, blend needs the protocol 'full' and an input_width above 0, such as 64.")
    check_types(accepted, own)
    return settings, own


def _check_for_links(data: Dataset, settings: Settings) -> None:
    check_choice("metric for links", data.metric, task_of(data).metrics)
    refused = [name for name in _NOT_FOR_LINKS if getattr(settings, name)] + ["members"] * (settings.members > 1)
    if refused:
        raise ValueError(f"{refused[0]} does not apply to links. Leave it out.")
    if settings.split == "time" and data.edge_times is None:
        raise ValueError(
            "to forecast links the edges need times, since a new node's links cannot be found from the graph before "
            "it. Name the edge table's column with --time, or pass --split random."
        )
