"""Named sets of options, kept as TOML files beside this module.

A file is a list of ``[[entry]]`` tables. Each names ``datasets`` and ``models``, and holds options under ``paper``
(values that the paper states) or ``ours``. All entries that match are applied in order.
"""

import tomllib
from pathlib import Path
from typing import Any

from dgl_gt._runtime.checks import check_choice

_FOLDER = Path(__file__).parent


def preset_names() -> list[str]:
    """The presets."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def entries_of(preset: str) -> list[dict[str, Any]]:
    """A preset's tables."""
    check_choice("preset", preset, preset_names())
    return tomllib.loads((_FOLDER / f"{preset}.toml").read_text(encoding="utf-8"))["entry"]


def preset_models(preset: str, dataset: str) -> set[str]:
    """The models that a preset covers on a data set."""
    return {model for entry in entries_of(preset) if dataset in entry["datasets"] for model in entry["models"]}


def preset_options(preset: str, dataset: str, model: str) -> dict[str, Any]:
    """A preset's options for one model on one data set."""
    entries = entries_of(preset)
    if not (matching := [entry for entry in entries if dataset in entry["datasets"]]):
        known = sorted({name for entry in entries for name in entry["datasets"]})
        raise ValueError(f"the preset {preset!r} has nothing for {dataset}. It covers: {', '.join(known)}.")
    if not (chosen := [entry for entry in matching if model in entry["models"]]):
        known = sorted(preset_models(preset, dataset))
        raise ValueError(f"the preset {preset!r} has nothing for {model} on {dataset}. It covers: {', '.join(known)}.")
    return {
        key: value for entry in chosen for key, value in {**entry.get("paper", {}), **entry.get("ours", {})}.items()
    }
