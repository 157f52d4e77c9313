"""The folder that a training run writes. A finished run is only ever replaced by another finished one, and is kept."""

import contextlib
import itertools
import json
import shutil
from pathlib import Path
from typing import Any

from dgl_gt._runtime.files import atomic_path, write_text
from zoo.runs import checkpoint
from zoo.runs.pipeline import Pipeline

_METRICS = "metrics.json"
_FILES = (checkpoint.FILE_NAME, _METRICS)


def interim_folder(folder: Path) -> Path:
    """Where an unfinished run goes: in the folder, which this makes, unless that holds a finished one."""
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file. A run needs a folder to write to.")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / _METRICS).read_text(encoding="utf-8"))["status"] in ("unfinished", "interrupted"):
            return folder
    return folder / "unfinished" if any((folder / name).exists() for name in _FILES) else folder


def write_run(folder: Path, pipeline: Pipeline, metrics: dict[str, Any]) -> None:
    """Write the present weights and figures."""
    checkpoint.save(pipeline, folder / checkpoint.FILE_NAME)
    write_text(folder / _METRICS, json.dumps(metrics, indent=2) + "\n")


def write_finished_run(folder: Path, pipeline: Pipeline, metrics: dict[str, Any]) -> None:
    """An earlier run goes to a new subfolder, which a note in ``metrics`` names."""
    if (interim := interim_folder(folder)) == folder:
        return write_run(folder, pipeline, metrics)
    kept = next(path for number in itertools.count(1) if not (path := folder / f"replaced-{number}").exists())
    for name in _FILES:
        if (folder / name).exists():
            with atomic_path(kept / name) as temporary:
                shutil.copy2(folder / name, temporary)
    metrics["notes"] = [*metrics["notes"], f"The run that was in {folder} is now in {kept}."]
    write_run(folder, pipeline, metrics)
    with contextlib.suppress(OSError):
        for name in _FILES:
            (interim / name).unlink()
        interim.rmdir()
