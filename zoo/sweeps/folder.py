"""The sweep's folder. Every file is written atomically, and only by the process that holds the lock.

```text
sweep.json               the format's version, the full config, the versions, and the keys of its runs
runs/KEY.json            a run's identity, its training figures, and its score at each test fraction
runs/KEY.safetensors     its trained pipeline
results.csv, report.html, figures/
```
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dgl_gt._runtime.files import atomic_path, write_text
from zoo.sweeps.jobs import Job, Outcome
from zoo.sweeps.study import Planned

FORMAT_VERSION = 2
FIGURES = ("heatmaps", "score_by_fraction", "score_by_time")


def _blank(run: Planned) -> dict[str, Any]:
    return {"identity": run.identity, "training": {}, "tests": {}}


class Folder:
    """The stored results of these runs. Those of other configs stay on disk under their own keys, unread."""

    def __init__(self, path: Path, runs: Sequence[Planned]) -> None:
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file. Give the sweep a folder.")
        self.path, self.runs = path, {run.key: run for run in runs}
        self.results, self.report, self._manifest = path / "results.csv", path / "report.html", path / "sweep.json"
        self.figures = {name: path / "figures" / f"{name}.png" for name in FIGURES}
        self.records = {run.key: _blank(run) for run in runs}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system releases the lock of a process that is killed."""
        import filelock

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock", timeout=0).acquire()
        except filelock.Timeout:
            raise OSError(f"another sweep is running in {self.path}. Wait for it, or choose another folder.") from None
        with held:
            yield

    def finished(self) -> dict[str, Any]:
        """The records of all trained runs. Failures are left out, so that they are tried again."""
        self._check_format()
        records = {file.stem: self._record(file) for file in sorted((self.path / "runs").glob("[!.]*.json"))}
        return {key: record for key, record in records.items() if record}

    def read(self, runs: Sequence[Planned], finished: dict[str, Any]) -> None:
        """Take up these runs, with what is done of them."""
        self.runs = {run.key: run for run in runs}
        self.records = {run.key: finished.get(run.key) or _blank(run) for run in runs}

    def _check_format(self) -> None:
        if not self._manifest.exists():
            if taken := [file.name for file in (self.results, self.report) if file.exists()]:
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

    def _file(self, key: str, suffix: str) -> Path:
        return self.path / "runs" / f"{key}{suffix}"

    def _record(self, file: Path) -> dict[str, Any] | None:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):  # done again
            record = json.loads(file.read_bytes())
            if record["identity"]["settings"] and record["training"]["status"] == "done":
                record["tests"] = {at: test for at, test in record["tests"].items() if test["status"] == "done"}
                return record
        return None

    def begin(self, config: dict[str, Any]) -> None:
        """Record the config, and remove what an earlier one or a killed sweep left that could mislead."""
        partial = [file for folder in ("", "runs", "figures") for file in (self.path / folder).glob(".partial-*")]
        for file in (self.results, self.report, *self.figures.values(), *partial):
            file.unlink(missing_ok=True)
        manifest = {"format_version": FORMAT_VERSION, **config, "runs": list(self.runs)}
        write_text(self._manifest, json.dumps(manifest, indent=2) + "\n")

    def cell(self, key: str, test_fraction: float) -> tuple[dict[str, Any], dict[str, Any]]:
        """The figures of a run's training and of one of its scores. Each is empty until that step has ended."""
        return self.records[key]["training"], self.records[key]["tests"].get(repr(test_fraction), {})

    def missing(self, key: str, test_fractions: Sequence[float]) -> tuple[float, ...]:
        """The test fractions that a run has no outcome for."""
        return tuple(fraction for fraction in test_fractions if not self.cell(key, fraction)[1])

    def job(self, key: str, test_fractions: Sequence[float]) -> Job:
        """What is left of a run. If its weights are gone or damaged, that is all of it."""
        run, weights = self.runs[key], None
        with contextlib.suppress(FileNotFoundError):
            stored = self._file(key, ".safetensors").read_bytes()
            if hashlib.sha256(stored).hexdigest() == self.records[key]["training"].get("weights_sha256"):
                weights, test_fractions = stored, self.missing(key, test_fractions)
        options = {**run.options, **dataclasses.asdict(run.settings)}
        return Job(key, run.model, options, tuple(test_fractions), weights)

    def store(self, outcome: Outcome) -> None:
        """Write one outcome. Weights go first, so a record never names any that are not there."""
        record, figures = self.records[outcome.key], dict(outcome.figures)
        figures.pop("retire", None)
        if outcome.weights is not None:
            with atomic_path(self._file(outcome.key, ".safetensors")) as temporary:
                temporary.write_bytes(outcome.weights)
            figures["weights_sha256"] = hashlib.sha256(outcome.weights).hexdigest()
        if outcome.test_fraction is None:
            record.update(identity=self.runs[outcome.key].identity, training=figures, tests={})
        else:
            record["tests"][repr(outcome.test_fraction)] = figures
        write_text(self._file(outcome.key, ".json"), json.dumps(record, indent=2) + "\n")
