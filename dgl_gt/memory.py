"""How much memory there is, and sizes as people write them."""

import contextlib
import re
from pathlib import Path

import psutil
import torch

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def available_bytes(device: torch.device | None = None) -> int:
    """Memory that can still be taken on a GPU, or on the host within a container's limit."""
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # no cgroup, or "max"
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        available = min(available, limit - psutil.Process().memory_info().rss)
    return available


def parse_bytes(size: int | str) -> int:
    """Read ``"4GB"``, ``"512 MiB"`` or a number of bytes."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]i?)?b?\s*", str(size).lower())
    if match is None:
        raise ValueError(f"cannot read the memory size {size!r}. Write it like 4GB or 500MB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def format_bytes(size: float) -> str:
    """A size in decimal units, rounded up, that ``parse_bytes`` reads."""
    unit = next((unit for unit in "tgm" if size >= _UNITS[unit]), "k")
    return f"{-(-size * 10 // _UNITS[unit]) / 10:.1f} {unit.upper()}B"
