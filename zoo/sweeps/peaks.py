"""The peak memory of one step in a process that runs many."""

import contextlib
import ctypes
import gc
import re
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

_POLL_SECONDS = 0.005


def resident_bytes() -> int:
    """What this process holds, after giving back what it has freed."""
    gc.collect()
    with contextlib.suppress(OSError, AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


@contextlib.contextmanager
def _host_peak() -> Iterator[list[int]]:
    """Yield a list that ends up holding the peak. Linux keeps it exactly; elsewhere it is polled."""
    peak = [resident_bytes()]
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        pass
    else:
        yield peak
        peak += [1024 * int(kib) for kib in re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())]
        return
    process, done = psutil.Process(), threading.Event()

    def poll() -> None:
        while not done.wait(_POLL_SECONDS):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


@contextlib.contextmanager
def measured(device: torch.device) -> Iterator[dict[str, int]]:
    """Yield a dict that gets ``peak_bytes``, the process's resident peak, and on a GPU ``gpu_peak_bytes``."""
    figures: dict[str, int] = {}
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    with _host_peak() as peak:
        yield figures
    figures["peak_bytes"] = max(peak)
    if device.type == "cuda":
        figures["gpu_peak_bytes"] = torch.cuda.max_memory_allocated(device)
