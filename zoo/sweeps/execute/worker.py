"""Inside a worker process."""

import contextlib
import os
import pickle
import signal
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import psutil

from zoo.runs.errors import is_out_of_memory

Figures = dict[str, Any]
"""What a job gives. Its ``status`` is ``done``, ``failed`` or ``out-of-memory``; the last two have an ``error``."""

_loaded: dict[str, Any] = {}


def failure(error: str, out_of_memory: bool = False) -> Figures:
    """The figures of a job that did not finish."""
    return {"status": "out-of-memory" if out_of_memory else "failed", "error": error}


def _end_with(parent: int) -> None:
    """A parent that is killed with ``kill -9`` cannot end its workers itself."""
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(parent).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(0)


def start(parent: int, payload: list[bytes], threads: int | None, workers: int) -> None:
    """Load the data and models. ``payload`` is a list so that it can be emptied: loky holds on to it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with contextlib.suppress(OSError):  # when memory runs out, Linux should end a cell and not the sweep
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        import torch

        from dgl_gt.memory import share_with
        from zoo.sweeps.execute.payload import unpack

        _loaded["data"] = unpack(payload.pop())
        torch.set_num_threads(threads or torch.get_num_threads())
        share_with(workers)
    except Exception as error:
        _loaded["problem"] = f"{type(error).__name__}: {error}"


def problem() -> str | None:
    """Why ``start`` failed, if it did."""
    return _loaded.get("problem")


def run(job: bytes) -> tuple[Figures, bool]:
    """The figures of a pickled function of the data, and whether this process can go on."""
    import torch

    try:
        return {"status": "done", **pickle.loads(job)(_loaded["data"])}, True
    except Exception as error:
        figures = failure(f"{type(error).__name__}: {error}", is_out_of_memory(error))
        return figures | {"traceback": traceback.format_exc()}, not torch.cuda.is_initialized()  # CUDA may be broken
