"""The sweep's folder, as ``docs/sweeps.md`` lists it. Every file is written atomically, by the holder of the lock."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dgl_gt._runtime.files import atomic_path, write_text
from zoo.sweeps.plan.runs import Planned

FORMAT_VERSION = 2
FIGURES = ("heatmaps", "score_by_fraction", "score_by_time")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be a folder's only writer. The system releases the lock of a process that is killed."""
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock", timeout=0).acquire()
    except filelock.Timeout:
        raise OSError(f"another sweep or search is running in {folder}. Wait, or choose another folder.") from None
    with held:
        yield


class Folder:
    """``records`` has each run's identity, its training's figures, and those of its tests by fraction."""

    def __init__(self, path: Path) -> None:
        self.path, self.results, self._manifest = path, path / "results.csv", path / "sweep.json"
        self.records: dict[str, dict[str, Any]] = {}

    def read(self) -> None:
        """Load what is done, of every config. Failures and damaged records are left out, so they are tried again."""
        self._check_format()
        for file in sorted(self.path.glob("runs/[!.]*.json")):
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                record = json.loads(file.read_bytes())
                record["tests"] = {at: test for at, test in record["tests"].items() if test["status"] == "done"}
                if record["identity"]["settings"] and record["training"]["status"] == "done":
                    self.records[file.stem] = record

    def _check_format(self) -> None:
        if not self._manifest.exists():
            if taken := [name for name in ("results.csv", "report.html") if (self.path / name).exists()]:
                raise FileExistsError(f"{self.path} holds a {taken[0]} that no sweep wrote. Choose another folder.")
            return
        try:
            version = json.loads(self._manifest.read_bytes())["format_version"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self._manifest} is damaged, or is not a sweep's. Choose another folder, or remove it with "
                "results.csv and report.html: finished runs are kept."
            ) from None
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{self.path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade dgl-gt, or choose another folder."
            )

    def begin(self, config: dict[str, Any]) -> None:
        """Record the config, and remove what an earlier one or a killed sweep left that could mislead."""
        partial = [f"{folder}.partial-*" for folder in ("", "runs/", "figures/")]
        for pattern in ("results.csv", "report.html", *(f"figures/{name}.png" for name in FIGURES), *partial):
            for file in self.path.glob(pattern):
                file.unlink()
        write_text(self._manifest, json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2) + "\n")

    def training(self, run: Planned) -> dict[str, Any]:
        """The figures of a run's training, empty until that has ended."""
        return self.records.get(run.key, {}).get("training", {})

    def test(self, run: Planned, test_fraction: float) -> dict[str, Any]:
        """The figures of one of a run's scores, empty until that has ended."""
        return self.records.get(run.key, {}).get("tests", {}).get(repr(test_fraction), {})

    def weights(self, run: Planned) -> bytes | None:
        """A run's checkpoint, unless it is gone or damaged."""
        file = self.path / "runs" / f"{run.key}.safetensors"
        content = file.read_bytes() if file.exists() else b""
        return content if hashlib.sha256(content).hexdigest() == self.training(run).get("weights_sha256") else None

    def store(self, run: Planned, test_fraction: float | None, figures: dict[str, Any]) -> None:
        """Write a score, or without a fraction a training. Weights go first, so no record names any that are gone."""
        if (weights := figures.pop("weights", None)) is not None:
            with atomic_path(self.path / "runs" / f"{run.key}.safetensors") as temporary:
                temporary.write_bytes(weights)
            figures["weights_sha256"] = hashlib.sha256(weights).hexdigest()
        if test_fraction is None:
            self.records[run.key] = {"identity": run.identity, "training": figures, "tests": {}}
        else:
            self.records[run.key]["tests"][repr(test_fraction)] = figures
        write_text(self.path / "runs" / f"{run.key}.json", json.dumps(self.records[run.key], indent=2) + "\n")
