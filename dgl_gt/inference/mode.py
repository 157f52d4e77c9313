"""Holding a model in ``eval()`` for as long as any thread predicts with it."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

from torch import nn

_LOCK = threading.Lock()
_USERS: Counter[nn.Module] = Counter()
_WAS_TRAINING: dict[nn.Module, bool] = {}


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """The first thread to enter notes each module's mode, and the last to leave restores it."""
    modules = list(model.modules())
    try:
        with _LOCK:
            _WAS_TRAINING.update({module: module.training for module in modules if module not in _USERS})
            _USERS.update(modules)
            model.eval()
        yield
    finally:
        with _LOCK:
            _USERS.subtract(modules)
            for module in modules:
                if not _USERS[module]:
                    del _USERS[module]
                    module.training = _WAS_TRAINING.pop(module)
