"""A search's files in ``DIR/tuning``: JSON, CSV and safetensors, each written atomically."""

import json
from pathlib import Path
from typing import Any

from dgl_gt._runtime.files import atomic_path, write_text
from zoo.sweeps.report.results import write_csv
from zoo.sweeps.tuning.history import Trial

FORMAT_VERSION = 1
_SHOWN = ("trial", "status", "val", "epochs", "seconds")
_WORDS = {"data": "other data", "code": "other code of the model", "revision": "a release that trained otherwise"}


def read_trials(out: Path) -> list[Trial]:
    """The trials of the search in a run's folder."""
    return json.loads((out.expanduser() / "tuning" / "search.json").read_bytes())["trials"]


class Search:
    """``state`` is what ``search.json`` holds: the request, the trials, the seconds spent, and the best trial."""

    def __init__(self, out: Path, request: dict[str, Any]) -> None:
        """Open the search in ``out``, which must have had the same ``request``, or begin one."""
        self.folder, self._file = out / "tuning", out / "tuning" / "search.json"
        request = json.loads(json.dumps(request))
        self.state: dict[str, Any] = {"format_version": FORMAT_VERSION, "request": request}
        self.state |= {"seconds": 0.0, "best": None, "trials": []}
        if not self._file.exists():
            return
        try:
            stored = json.loads(self._file.read_bytes())
            if (version := stored["format_version"]) == FORMAT_VERSION:
                changed = [name for name in request if stored["request"][name] != request[name]]
                self.state = stored | {name: stored[name] for name in self.state}
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{self._file} is damaged. Remove {self.folder} to search afresh.") from None
        if version != FORMAT_VERSION:
            raise ValueError(f"{self._file} has format version {version}, and this release reads 1. Upgrade dgl-gt.")
        if changed:
            raise self.mismatch(_WORDS.get(changed[0]) or f"the {changed[0]} {stored['request'][changed[0]]}")

    def mismatch(self, what: str) -> ValueError:
        """The error for a search whose trials cannot be compared with new ones."""
        return ValueError(f"{self.folder} holds a search with {what}. Choose another folder, or remove that one.")

    @property
    def trials(self) -> list[Trial]:
        """Those that have ended, by number."""
        return self.state["trials"]

    @property
    def best(self) -> Trial:
        """The best finished trial. Its ``metrics`` are those of its run."""
        return self.state["best"]

    def weights(self) -> bytes:
        """The checkpoint of the best trial."""
        if not (file := self._weights(self.best)).is_file():
            raise FileNotFoundError(f"{file} is gone. Remove {self.folder} to search afresh.")
        return file.read_bytes()

    def _weights(self, trial: Trial) -> Path:
        return self.folder / f"trial-{trial['trial']}.safetensors"

    def add(self, trial: Trial, is_best: bool) -> None:
        """Record a trial. Only the best keeps its weights, which are written before anything names them."""
        weights, metrics = trial.pop("weights", None), trial.pop("metrics", None)
        if is_best:
            with atomic_path(self._weights(trial)) as temporary:
                temporary.write_bytes(weights)
            self.state["best"] = trial | {"metrics": metrics}
        self.state["trials"] = sorted([*self.trials, trial], key=lambda each: each["trial"])
        self.save()
        for file in self.folder.glob("trial-*.safetensors") if is_best else ():
            if file != self._weights(trial):
                file.unlink()
        names = dict.fromkeys(name for each in self.trials for name in each["values"])
        rows = [
            {name: each.get(name) for name in _SHOWN}
            | {f"option_{name}": json.dumps(each["values"].get(name)).strip('"') for name in names}
            | {"error": each.get("error")}
            for each in self.trials
        ]
        write_csv(self.folder / "trials.csv", rows)

    def save(self) -> None:
        """Write ``search.json``."""
        write_text(self._file, json.dumps(self.state) + "\n")
