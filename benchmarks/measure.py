"""Time and peak memory of a call. Peak memory on the host needs Linux."""

import gc
import os
import re
import statistics
import time
from pathlib import Path

import torch

from dgl_gt.memory import release


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def seconds(call, device="cpu"):
    start = time.perf_counter()
    call()
    if str(device) != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_bytes(call, device="cpu"):
    """How far memory rises during the call."""
    gc.collect()
    if str(device) != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    release()
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    call()
    return _status("VmHWM") - before


def wait_for_turn():
    """Under ``gpu.py``, jobs load and compile side by side, and then are timed one by one."""
    if os.environ.pop("DGL_GT_WAIT", None):
        torch.cuda.empty_cache()
        print("ready", flush=True)
        input()


def race(calls, device="cpu"):
    """The median seconds and the peak bytes of each call. They take turns, so that noise falls on all alike."""
    for call in calls.values():
        call()
        torch.cuda.empty_cache()
    wait_for_turn()
    peaks = {name: peak_bytes(call, device) for name, call in calls.items()}
    times = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            deadline = time.perf_counter() + 0.25
            times[name].append(seconds(call, device))
            while time.perf_counter() < deadline:
                times[name].append(seconds(call, device))
    return {name: (statistics.median(times[name]), peaks[name]) for name in calls}
