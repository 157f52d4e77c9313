"""The peak memory of one job in a process that runs many."""

import contextlib
import ctypes
import gc
import threading
from collections.abc import Iterator

import psutil
import torch

_POLL_SECONDS = 0.005


@contextlib.contextmanager
def measured(device: torch.device) -> Iterator[dict[str, int]]:
    """Yield a dict that gets ``peak_bytes``, the process's resident peak, and on a GPU ``gpu_peak_bytes``."""
    gc.collect()
    with contextlib.suppress(OSError, AttributeError, TypeError):  # glibc keeps what earlier jobs have freed
        ctypes.CDLL(None).malloc_trim(0)
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    process, done = psutil.Process(), threading.Event()
    figures = {"peak_bytes": process.memory_info().rss}

    def poll() -> None:
        while not done.wait(_POLL_SECONDS):
            figures["peak_bytes"] = max(figures["peak_bytes"], process.memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield figures
    finally:
        done.set()
    if device.type == "cuda":
        figures["gpu_peak_bytes"] = torch.cuda.max_memory_allocated(device)
