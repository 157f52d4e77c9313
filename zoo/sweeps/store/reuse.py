"""Which runs that another version of this library stored would come out the same today."""

import functools
import tomllib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo.models import registry, upgrade_config
from zoo.models.builders import BUILT_IN
from zoo.sweeps.plan.fingerprints import data_fingerprint
from zoo.sweeps.plan.grid import Grid
from zoo.sweeps.plan.rehearsal import flat_options, rehearse
from zoo.sweeps.plan.runs import SETTINGS, Planned, planned

Call = Callable[[Callable[..., dict[str, Any]]], dict[str, Any]]  # runs a job, as ``Runner.call`` does
_VERSION_1 = tomllib.loads(Path(__file__).with_name("version_1.toml").read_text(encoding="utf-8"))


def agree(first: list[float] | None, second: list[float] | None) -> bool:
    """Whether two rehearsals ran, and differ only as sums in another order do."""
    return bool(first and second and len(first) == len(second) and np.allclose(first, second, rtol=1e-4, atol=1e-4))


def _place(identity: Mapping[str, Any]) -> tuple[Any, ...]:
    axes = [identity["settings"][name] for name in ("seed", "split", "fraction")]
    return identity["model"], identity["code"], identity.get("revision", 0), *axes


def inherit(grid: Grid, stored: Mapping[str, Any], call: Call) -> list[Planned]:
    """The grid's runs, each under the key of a ``stored`` one that has its config and its behaviour, if any."""
    same_data, candidates = {grid.fingerprint}, defaultdict(list)
    if stored and isinstance(splits := grid.data.skeleton.splits, tuple) and splits:
        same_data.add(data_fingerprint(grid.data, with_splits=True))  # version 1 hashed them even if unused
    for key, record in stored.items():
        if record["identity"]["data"] in same_data:
            candidates[_place(record["identity"])].append(key)

    def heir(run: Planned) -> Planned:
        keys = (key for key in candidates[_place(run.identity)] if _behaves_alike(grid, run, stored[key], call))
        return run if run.key in stored else replace(run, key=next(keys, run.key))

    return [heir(run) for run in grid.runs]


def _behaves_alike(grid: Grid, run: Planned, record: Mapping[str, Any], call: Call) -> bool:
    data, model = grid.data.skeleton, run.model
    now, then = flat_options(run.identity), flat_options(record["identity"])
    then = {name: value for name, value in upgrade_config({"name": model}).items() if name != "name"} | then
    if any(now[name] != then[name] for name in now.keys() & then.keys()):
        return False
    if version_1 := (expected := record["training"].get("rehearsal")) is None:
        if then["class_weights"] or (model not in BUILT_IN and run.options != record["identity"]["options"]):
            return False  # the pinned rehearsals show neither
        model = model if model in BUILT_IN else "mlp"
        expected = _VERSION_1[then["protocol"]][data.level].get(model)
        now |= _VERSION_1["values"] | {"readout": "mean" if data.level == "graph" else None}
        now = {name: value for name, value in now.items() if name in (*SETTINGS, *registry.parameters_of(model))}

    def agrees(options: dict[str, Any]) -> bool:
        return agree(call(functools.partial(rehearse, model, options, version_1)).get("rehearsal"), expected)

    # A name that the stored run lacks may be off its default only if the rehearsal can tell what that does.
    defaults = flat_options(planned(data, run.model, {"protocol": run.settings.protocol}, {}).identity)
    changed = [name for name in now.keys() & defaults.keys() - then.keys() if now[name] != defaults[name]]
    return agrees(now) and not any(agrees(now | {name: defaults[name]}) for name in changed)
