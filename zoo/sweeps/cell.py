"""The work of a cell, the same in a local worker and on Dask: train a model, or score a trained one."""

import contextlib
import functools
import gc
import json
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dgl_gt import Dataset
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.memory import share_with
from dgl_gt.training import Validation, fit
from zoo.runs import checkpoint
from zoo.runs.doctor import versions
from zoo.runs.errors import is_out_of_memory
from zoo.runs.matching import encoding_of, pipeline_of
from zoo.runs.protocols import Protocol
from zoo.runs.settings import Settings, resolve
from zoo.runs.training import Run, skeleton_of, train
from zoo.sweeps import payload, rehearsal
from zoo.sweeps.jobs import Job, Outcome, failure
from zoo.sweeps.peaks import measured
from zoo.sweeps.sizes import stand_in

_KEPT = ("val", "train_seconds", "eval_seconds", "context_seconds", "epochs", "best_epoch", "notes")


def _freeze() -> None:
    """Every step starts with a garbage collection, which need not walk what has been imported or compiled so far."""
    gc.collect()
    gc.freeze()


class Cells:
    """Runs steps on one data set. Scores always come from a saved checkpoint, so a resumed sweep gets the same."""

    def __init__(self, packed: bytes, threads: int, workers: int) -> None:
        self.data = payload.unpack(packed)
        self.skeleton, self.versions = skeleton_of(self.data), versions()
        self._loaded: dict[str, Run] = {}
        self._rehearsed: dict[str, rehearsal.Rehearsal] = {}
        share_with(workers)
        if threads:
            torch.set_num_threads(threads)
        _freeze()

    @functools.cached_property
    def _excerpt(self) -> Dataset:
        return rehearsal.excerpt(self.data)

    def rehearse(self, model: str, options: dict[str, Any], on_reference: bool = False) -> rehearsal.Rehearsal:
        """What this process's code does with a config, on an excerpt of the data or on the reference data."""
        if (name := json.dumps([model, options | rehearsal.SHORT, on_reference])) not in self._rehearsed:
            data = rehearsal.reference(self.skeleton.level) if on_reference else self._excerpt
            self._rehearsed[name] = rehearsal.rehearse(data, model, options)
        return self._rehearsed[name]

    def step(self, job: Job, test_fraction: float | None) -> Outcome:
        """Train, or with a fraction score. An error becomes the outcome."""
        try:
            settings, options = resolve(self.skeleton, job.model, None, job.options)
            if test_fraction is None:
                return self._train(job, settings, options)
            return self._score(job, settings, test_fraction)
        except Exception as error:
            figures = failure(f"{type(error).__name__}: {error}", is_out_of_memory(error))
            figures["traceback"] = traceback.format_exc()
            figures["retire"] = torch.cuda.is_initialized()  # after an error, a CUDA context may be unusable
            return Outcome(job.key, test_fraction, figures)

    def _train(self, job: Job, settings: Settings, options: dict[str, Any]) -> Outcome:
        self._loaded.clear()
        rehearsed = self.rehearse(job.model, job.options)
        self._warm_up(job.model, settings, options)
        _freeze()
        with measured(resolve_device(settings.device)) as memory:
            run = train(self.data, job.model, **job.options)
        with tempfile.TemporaryDirectory() as folder:
            checkpoint.save(run.pipeline, file := Path(folder) / checkpoint.FILE_NAME)
            weights = file.read_bytes()
        figures = {"status": "done", **{name: run.metrics[name] for name in _KEPT}, **memory}
        figures |= {"threads": torch.get_num_threads(), "versions": self.versions, "rehearsal": rehearsed}
        return Outcome(job.key, None, figures, weights)

    def _warm_up(self, model: str, settings: Settings, options: dict[str, Any]) -> None:
        """An untimed step on a graph of the real size, because the size decides which kernels are compiled."""
        protocol = Protocol(self.skeleton, settings)
        torch.manual_seed(settings.seed)
        pipeline, part = stand_in(self.data, model, options, protocol)
        if part.level == "graph":
            part = part.take(part.labelled.nonzero()[: settings.batch_size, 0])
        part = replace(part, features=torch.randn(part.features.shape))
        network = pipeline.model.to(resolve_device(settings.device))
        with contextlib.suppress(FloatingPointError):  # made-up features may cause what the real ones do not
            fit(network, part, lambda: Validation(0.0, 0.0), replace(settings, epochs=1))

    def _score(self, job: Job, settings: Settings, test_fraction: float) -> Outcome:
        device = resolve_device(settings.device)
        with measured(device) as memory:
            if job.key not in self._loaded:
                self._loaded.clear()
                self._loaded[job.key] = self._restore(job, settings)
            torch.manual_seed(settings.seed)  # for a user's model that draws numbers in eval()
            start = time.perf_counter()
            score = self._loaded[job.key].score(test_fraction)["score"]
            seconds = time.perf_counter() - start
        return Outcome(job.key, test_fraction, {"status": "done", "score": score, "test_seconds": seconds, **memory})

    def _restore(self, job: Job, settings: Settings) -> Run:
        assert job.weights is not None
        torch.manual_seed(settings.seed)
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder) / checkpoint.FILE_NAME).write_bytes(job.weights)
            pipeline = pipeline_of(file).to(resolve_device(settings.device))
        data = self.data if isinstance(self.data, Dataset) else self.data.encode(encoding_of(pipeline.description))[0]
        return Run(pipeline, {}, data, Protocol(self.skeleton, settings))
