"""The values that a search may give each option: derived from the model's own options, or the user's."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from dgl_gt import Dataset
from dgl_gt.tasks import task_of
from zoo.models import registry
from zoo.models.options import plain
from zoo.sweeps.plan.runs import SETTINGS, Planned

Space = dict[str, BaseDistribution]

# Not ``hops``, ``probes`` or ``repeats``, which multiply a trial's cost, nor ``direction``, which the data decides.
_BY_NAME: dict[str, list[Any]] = {
    "num_heads": [1, 2, 4, 8],
    "order": [1, 2, 3],
    "pe_order": [1, 2, 3],
    "aggregation": ["symmetric", "quarter", "mean", "sum"],
    "pe_aggregation": ["symmetric", "mean", "sum"],
    "expander_degree": [1, 2, 3, 5],
    "readout": ["mean", "sum", "max"],
}
_RANGE = re.compile(r"(?P<low>[^:]+?)\.\.(?P<high>[^:]+)(?P<log>:log)?")


def _around(name: str, default: Any, annotation: Any) -> BaseDistribution | None:
    """The range of a model's option, by its type and its name. One that is None by default is off, and stays so."""
    if name == "direction" or default is None:
        return None
    if isinstance(default, bool):
        return CategoricalDistribution([False, True])
    if get_origin(annotation) is Literal:
        return CategoricalDistribution(get_args(annotation))
    if name in _BY_NAME:
        return CategoricalDistribution(list(dict.fromkeys([*_BY_NAME[name], default])))
    if name.endswith("dropout") and isinstance(default, int | float):
        return FloatDistribution(0.0, 0.8 if default or name == "dropout" else 0.3, step=0.05)
    if name.endswith("layers") and isinstance(default, int):
        return IntDistribution(1, max(6, 2 * default), log=True)
    if name.endswith("hidden") and isinstance(default, int):
        return CategoricalDistribution(sorted({default // 2 or default, default, 2 * default}))
    return None


def default_space(data: Dataset, defaults: Planned) -> Space:
    """The optimiser's settings, and those of the model's options whose type or name tells a sensible range."""
    lr, batch = defaults.settings.lr, defaults.settings.batch_size
    space: Space = {"lr": FloatDistribution(lr / 5, lr * 5, log=True)}
    space["weight_decay"] = FloatDistribution(1e-3, 3.0, log=True)
    if not task_of(data).one_graph:
        space["batch_size"] = CategoricalDistribution(sorted({batch // 2 or batch, batch, 2 * batch}))
    if defaults.settings.input_width:
        space["input_dropout"] = FloatDistribution(0.0, 0.6, step=0.05)
    # A builder with **options declares few, but a run hands it some, such as dropout.
    annotations = {name: parameter.annotation for name, parameter in registry.parameters_of(defaults.model).items()}
    idle = {*SETTINGS, *(["edge_hidden"] if data.edge_features is None else [])}
    for name, default in defaults.options.items():
        if name not in idle and (found := _around(name, default, annotations.get(name))) is not None:
            space[name] = found
    return space


def _distribution(name: str, values: Any) -> BaseDistribution:
    if isinstance(values, BaseDistribution):
        return values
    try:
        if isinstance(values, str) and (ends := _RANGE.fullmatch(values.replace(" ", ""))):
            if (ends["low"] + ends["high"]).replace("-", "").isdecimal():
                return IntDistribution(int(ends["low"]), int(ends["high"]), log=bool(ends["log"]))
            return FloatDistribution(float(ends["low"]), float(ends["high"]), log=bool(ends["log"]))
        if isinstance(values, Iterable) and not isinstance(values, str | Mapping):
            choices = [plain({name: value})[name] for value in values]
            if all(isinstance(choice, int | float | str | None) for choice in choices):
                return CategoricalDistribution(choices)
        cause = ""
    except ValueError as error:
        cause = f" ({error})"
    raise ValueError(
        f"the space of {name} must be a list of numbers or texts, or a range such as '1..6', '0.0..0.5' or "
        f"'1e-4..1e-2:log', got {values!r}{cause}."
    )


def own_space(given: Mapping[str, Any]) -> Space:
    """For each option: a list of values, a range as text, or one of Optuna's distributions."""
    return {name: _distribution(name, values) for name, values in given.items()}


def extremes(distribution: Any) -> list[Any]:
    """Every choice, or the two ends of a range."""
    is_choice = isinstance(distribution, CategoricalDistribution)
    return list(distribution.choices) if is_choice else [distribution.low, distribution.high]
