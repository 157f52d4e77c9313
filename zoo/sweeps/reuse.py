"""Which runs that another version of this library stored would come out the same today."""

import functools
import json
import tomllib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dgl_gt import Dataset
from zoo.models import registry
from zoo.models.builders import BUILT_IN
from zoo.sweeps.rehearsal import SHORT, Rehearsal, agree
from zoo.sweeps.study import Planned

Rehearse = Callable[[str, dict[str, Any], bool], Rehearsal]
"""Given a model, its options, and whether to use the reference data."""


def _values(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {**identity["settings"], **identity["options"]}


def _place(identity: Mapping[str, Any]) -> tuple[Any, ...]:
    axes = identity["settings"]["seed"], identity["settings"]["fraction"]
    return identity["data"], identity["model"], identity["code"], identity.get("revision", 0), *axes


def inherit(runs: Sequence[Planned], stored: Mapping[str, Any], data: Dataset, rehearse: Rehearse) -> list[Planned]:
    """The runs, each under the key of a finished ``stored`` one that has its config and its behaviour, if any."""
    candidates, rehearsed = defaultdict(list), {}
    for key, record in stored.items():
        candidates[_place(record["identity"])].append(key)

    def once(model: str, options: dict[str, Any], on_reference: bool) -> Rehearsal:
        if (name := json.dumps([model, options | SHORT, on_reference])) not in rehearsed:
            rehearsed[name] = rehearse(model, options, on_reference)
        return rehearsed[name]

    def heir(run: Planned) -> Planned:
        keys = (key for key in candidates[_place(run.identity)] if _behaves_alike(run, stored[key], data, once))
        return run if run.key in stored else replace(run, key=next(keys, run.key))

    return [heir(run) for run in runs]


def _behaves_alike(run: Planned, record: Mapping[str, Any], data: Dataset, rehearse: Rehearse) -> bool:
    now, then, model = _values(run.identity), _values(record["identity"]), run.model
    if any(now[name] != then[name] for name in now.keys() & then.keys()):
        return False
    if version_1 := "rehearsal" not in record["training"]:
        model, pinned = model if model in BUILT_IN else "mlp", _version_1()
        expected = None if then["class_weights"] else pinned[then["protocol"]][data.level].get(model)
        values = now | pinned["values"] | {"readout": "mean" if data.level == "graph" else None}
        taken = {*run.identity["settings"], *registry.parameters_of(model)}
        now = {name: value for name, value in values.items() if name in taken}
    else:
        expected = record["training"]["rehearsal"]
    # A name that the stored run lacks may be off its default only if the rehearsal can tell what that does.
    changed = [name for name in now if name not in then and now[name] != run.defaults.get(name, now[name])]
    return agree(rehearse(model, now, version_1), expected) and not any(
        agree(rehearse(model, now | {name: run.defaults[name]}, version_1), expected) for name in changed
    )


@functools.cache
def _version_1() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("version_1.toml").read_text(encoding="utf-8"))
