"""A sweep as one TOML file."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Any

from dgl_gt._runtime.checks import check_choice
from zoo.cli.data import DataOptions

_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("models", "train_fractions", "test_fractions", "seeds"), (list,)),
    **dict.fromkeys(("out", "preset", "module", "scheduler"), (str,)),
    **dict.fromkeys(("data", "options", "model_options"), (dict,)),
    "baseline": (bool,),
    "margin": (float, int),
    "workers": (int,),
}
_DATA_TYPES: dict[str, tuple[type, ...]] = {
    **{field.name: (str,) for field in dataclasses.fields(DataOptions)},
    **dict.fromkeys(("label", "ignore", "categorical"), (list, str)),
    **dict.fromkeys(("no_features", "undirected"), (bool,)),
    "dataset_option": (dict,),
}
_WORDS = {list: "a list", str: "text", dict: "a table", bool: "true or false", float: "a number", int: "a whole number"}


def _check(table: dict[str, Any], types: dict[str, tuple[type, ...]], where: str) -> None:
    for name, value in table.items():
        check_choice(f"key in {where}:", name, types)
        if type(value) not in types[name]:
            raise ValueError(f"in {where}, {name} must be {_WORDS[types[name][0]]}, got {value!r}.")


def _with_none(options: Any) -> Any:
    """TOML has no null, so ``"none"`` stands for it, as it does after ``--set``."""
    if isinstance(options, dict):
        return {name: _with_none(value) for name, value in options.items()}
    return None if options == "none" else options


def check_not_arguments(options: dict[str, Any]) -> None:
    """Refuse an option that would be taken for one of the sweep's own arguments."""
    for name in options:
        if name in (*_TYPES, "dry_run", "progress"):
            raise ValueError(f"{name} is not an option of a model or a run. Give it as a flag, or at the file's top.")


def read_config(file: str | os.PathLike[str], data: DataOptions | None = None) -> dict[str, Any]:
    """The arguments of ``zoo.sweep`` that a file gives, with its data loaded. Its paths are relative to it.

    ``data`` replaces the file's own ``[data]``.
    """
    path = Path(file)
    if not path.is_file():
        raise FileNotFoundError(f"there is no sweep file {path}. (A list is written with commas: --seeds 0,1,2.)")
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None
    _check(config, _TYPES, str(path))
    _check(source := config.get("data", {}), _DATA_TYPES, f"[data] of {path}")
    check_not_arguments(options := config.pop("options", {}))
    paths = [(config, "out"), *((source, name) for name in ("root", "nodes", "edges"))]
    for table, name in paths + [(config, "module")] * config.get("module", "").endswith(".py"):
        if name in table:
            table[name] = path.parent / Path(table[name]).expanduser()
    if "dataset_option" in source:
        source["dataset_option"] = [f"{name}={value}" for name, value in source["dataset_option"].items()]
    for name in ("label", "ignore", "categorical"):
        if isinstance(source.get(name), str):
            source[name] = [source[name]]
    config["model_options"] = _with_none(config.get("model_options", {}))
    return {**config, **_with_none(options), "data": (data or DataOptions(**source)).load()}
