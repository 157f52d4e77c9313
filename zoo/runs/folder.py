"""The folder that a training run writes."""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Any

from dgl_gt._runtime.files import atomic_path, write_text
from zoo.runs import checkpoint
from zoo.runs.pipeline import Pipeline

_METRICS = "metrics.json"
_FILES = (checkpoint.FILE_NAME, _METRICS)


class RunFolder:
    """Holds a model and its metrics. A finished run is only ever replaced by another finished one, and is kept."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if self.path.is_file():
            raise NotADirectoryError(f"{path} is a file. A run needs a folder to write to.")
        self.path.mkdir(parents=True, exist_ok=True)
        status = None
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            status = json.loads((self.path / _METRICS).read_text(encoding="utf-8"))["status"]
        occupied = any((self.path / name).exists() for name in _FILES) and status not in ("unfinished", "interrupted")
        self.interim = self.path / "unfinished" if occupied else self.path

    def keep_earlier_run(self) -> list[str]:
        """Copy the run that is about to be replaced, if there is one, to a new subfolder. Returns a note on it."""
        if self.interim == self.path:
            return []
        kept = next(path for n in itertools.count(1) if not (path := self.path / f"replaced-{n}").exists())
        for name in _FILES:
            if (self.path / name).exists():
                with atomic_path(kept / name) as temporary:
                    shutil.copy2(self.path / name, temporary)
        return [f"The run that was in {self.path} is now in {kept}."]

    def write(self, pipeline: Pipeline, record: dict[str, Any]) -> None:
        """Write the present weights and figures."""
        folder = self.path if record["status"] == "finished" else self.interim
        checkpoint.save(pipeline, folder / checkpoint.FILE_NAME)
        write_text(folder / _METRICS, json.dumps(record, indent=2) + "\n")
        if folder != self.interim:
            with contextlib.suppress(OSError):
                for name in _FILES:
                    (self.interim / name).unlink()
                self.interim.rmdir()
