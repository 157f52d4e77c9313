"""The jobs of a sweep: train a model, or score a trained one. Scores come from its checkpoint, as after a restart."""

import functools
import gc
from dataclasses import replace

import torch

from dgl_gt._runtime.devices import resolve_device
from dgl_gt._runtime.jit import clock
from dgl_gt.data.source import Source
from zoo.runs import checkpoint
from zoo.runs.run import Run
from zoo.runs.settings import Settings
from zoo.runs.training import train_resolved
from zoo.runs.versions import versions
from zoo.sweeps.execute.peaks import measured
from zoo.sweeps.execute.worker import Figures
from zoo.sweeps.plan.rehearsal import flat_options, rehearse
from zoo.sweeps.plan.runs import Planned

_KEPT = ("val", "train_seconds", "eval_seconds", "context_seconds", "epochs", "best_epoch", "notes")


def train(planned: Planned, data: Source) -> Figures:
    """The figures of the training, with its checkpoint under ``weights``."""
    _restored.cache_clear()
    model, settings, device = planned.model, planned.settings, resolve_device(planned.settings.device)
    rehearsed = rehearse(model, flat_options(planned.identity), False, data)
    if device.type == "cuda":  # the clock does not stand still while Triton compiles
        train_resolved(data, model, replace(settings, epochs=1), planned.options, test=False)
    gc.collect()
    gc.freeze()  # the collection before each job need not walk what has been imported or compiled so far
    with measured(device) as memory:
        run = train_resolved(data, model, settings, planned.options, test=False)
    figures = {name: run.metrics[name] for name in _KEPT} | {"threads": torch.get_num_threads(), "versions": versions()}
    return figures | memory | rehearsed | {"weights": checkpoint.to_bytes(run.pipeline)}


@functools.lru_cache(1)
def _restored(data: Source, weights: bytes, settings: Settings) -> Run:
    torch.manual_seed(settings.seed)
    run = Run.restore(data, weights, {}, settings.device)
    run.protocol.settings = settings  # max_hours may have been raised since
    return run


def score(planned: Planned, weights: bytes | None, test_fraction: float, data: Source) -> Figures:
    """The figures of one test fraction."""
    settings = planned.settings
    with measured(resolve_device(settings.device)) as memory:
        run = _restored(data, weights, settings)  # type: ignore[arg-type]
        torch.manual_seed(settings.seed)  # for a user's model that draws numbers in eval()
        start = clock()
        figures = {"score": run.score(test_fraction)["score"], "test_seconds": clock() - start}
    return figures | memory
