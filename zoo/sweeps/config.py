"""A sweep as one TOML file."""

import inspect
import os
import tomllib
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel

from dgl_gt._runtime.checks import check_choice
from zoo.runs.source import DataOptions, split_table
from zoo.sweeps.driver import sweep
from zoo.sweeps.plan.request import checked

ARGUMENTS = list(inspect.signature(sweep).parameters)
_DATA_TYPES = get_type_hints(DataOptions)


class _File(BaseModel, strict=True):
    """The keys that are read here. ``sweep`` checks the others."""

    out: str = ""
    module: str = ""
    scheduler: str = ""
    data: dict[str, Any] = {}
    options: dict[str, Any] = {}


def _with_none(options: Any) -> Any:
    """TOML has no null, so ``"none"`` stands for it, as it does after ``--set``."""
    if isinstance(options, dict):
        return {name: _with_none(value) for name, value in options.items()}
    return None if options == "none" else options


def _data_options(table: dict[str, Any], path: Path) -> DataOptions:
    for name, value in table.items():
        check_choice(f"key in [data] of {path}:", name, _DATA_TYPES)
        if isinstance(value, dict):
            lists = {key: each if isinstance(each, list) and name == "edges" else [each] for key, each in value.items()}
            table[name] = [f"{key}={each}" for key, values in lists.items() for each in values]
        elif isinstance(value, str) and _DATA_TYPES[name] == list[str] | None:
            table[name] = [value]
        elif isinstance(value, str) and _DATA_TYPES[name] == Path | None:
            table[name] = path.parent / Path(value).expanduser()
        elif name == "as_of":  # TOML has dates and numbers of its own
            table[name] = str(value)
        if name in ("nodes", "edges") and isinstance(table[name], list):
            files = [split_table(str(each), path.absolute().parent) for each in table[name]]
            table[name] = [f"{types}={file}" if types else str(file) for types, file in files]
    return checked(DataOptions, table, f"in [data] of {path}, ")


def read_config(file: str | os.PathLike[str], data: DataOptions | None = None) -> dict[str, Any]:
    """The arguments of ``zoo.sweep`` that a file gives, with its data loaded. Its paths are relative to it.

    ``data`` replaces the file's own ``[data]``.
    """
    if not (path := Path(file)).is_file():
        raise FileNotFoundError(f"there is no sweep file {path}. (A list is written with commas: --seeds 0,1,2.)")
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None
    for name in config:
        check_choice(f"key in {path}:", name, [each for each in ARGUMENTS if each not in ("dry_run", "progress")])
    read = checked(_File, config, f"in {path}, ")
    for name in read.options.keys() & ARGUMENTS:
        raise ValueError(f"{name} is not an option of a model or a run. Give it at the top of {path}.")
    for name in ["out"] * bool(read.out) + ["module"] * read.module.endswith(".py"):
        config[name] = path.parent / Path(config[name]).expanduser()
    config["model_options"] = _with_none(config.get("model_options", {}))
    options = _with_none(config.pop("options", {}))
    return {**config, **options, "data": (data or _data_options(read.data, path)).load()}
