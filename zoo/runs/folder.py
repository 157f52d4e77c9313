"""The folder that a training run writes."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from dgl_gt._runtime.files import write_text
from zoo.runs import checkpoint
from zoo.runs.pipeline import Pipeline

_METRICS = "metrics.json"


class RunFolder:
    """Holds a model and its metrics. A finished run is only ever replaced by another finished one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if self.path.is_file():
            raise NotADirectoryError(f"{path} is a file. A run needs a folder to write to.")
        self.path.mkdir(parents=True, exist_ok=True)
        status = None
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            status = json.loads((self.path / _METRICS).read_text(encoding="utf-8"))["status"]
        occupied = (self.path / checkpoint.FILE_NAME).exists() and status not in ("unfinished", "interrupted")
        self.interim = self.path / "unfinished" if occupied else self.path

    def write(self, pipeline: Pipeline, record: dict[str, Any]) -> None:
        """Write the present weights and figures."""
        folder = self.path if record["status"] == "finished" else self.interim
        checkpoint.save(pipeline, folder / checkpoint.FILE_NAME)
        write_text(folder / _METRICS, json.dumps(record, indent=2) + "\n")
        if folder != self.interim:
            with contextlib.suppress(OSError):
                for name in (checkpoint.FILE_NAME, _METRICS):
                    (self.interim / name).unlink()
                self.interim.rmdir()
