"""Graph transformers by name: build, train, save and apply them.

Names are imported on first use, so that ``dgl-gt --help`` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo.checkpoint import load, save
    from zoo.pipeline import Pipeline
    from zoo.prediction import evaluate, predict
    from zoo.registry import build, config, names, register
    from zoo.sweeps.driver import sweep
    from zoo.training import Run, train

_MODULES = {
    "checkpoint": ("load", "save"),
    "pipeline": ("Pipeline",),
    "prediction": ("evaluate", "predict"),
    "registry": ("build", "config", "names", "register"),
    "sweeps.driver": ("sweep",),
    "training": ("Run", "train"),
}

__all__ = [
    "Pipeline",
    "Run",
    "build",
    "config",
    "evaluate",
    "load",
    "names",
    "predict",
    "register",
    "save",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, exported in _MODULES.items():
        if name in exported:
            return getattr(importlib.import_module(f"zoo.{module}"), name)
    raise AttributeError(f"module 'zoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
