"""Graph transformers by name: build, train, save and apply them.

Names are imported on first use, so that ``dgl-gt --help`` does not wait for torch.
"""

import importlib.metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo.models.registry import build, config, names, options, register
    from zoo.runs.checkpoint import load, save
    from zoo.runs.explain.attention import attention_weights
    from zoo.runs.explain.table import explain
    from zoo.runs.pipeline import Pipeline
    from zoo.runs.prediction import evaluate, predict
    from zoo.runs.run import Run
    from zoo.runs.training import train
    from zoo.sweeps.driver import sweep
    from zoo.sweeps.tuning.driver import tune

_MODULES = {
    "runs.checkpoint": ("load", "save"),
    "runs.explain.attention": ("attention_weights",),
    "runs.explain.table": ("explain",),
    "runs.pipeline": ("Pipeline",),
    "runs.prediction": ("evaluate", "predict"),
    "models.registry": ("build", "config", "names", "options", "register"),
    "sweeps.driver": ("sweep",),
    "sweeps.tuning.driver": ("tune",),
    "runs.run": ("Run",),
    "runs.training": ("train",),
}

__all__ = [
    "Pipeline",
    "Run",
    "attention_weights",
    "build",
    "config",
    "evaluate",
    "explain",
    "load",
    "names",
    "options",
    "predict",
    "register",
    "save",
    "sweep",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.metadata.version("dgl-gt")
    for module, exported in _MODULES.items():
        if name in exported:
            return getattr(importlib.import_module(f"zoo.{module}"), name)
    raise AttributeError(f"module 'zoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
