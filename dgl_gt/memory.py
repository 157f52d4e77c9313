"""How much memory there is, what to do when it runs short, and sizes as people write them."""

import contextlib
import ctypes
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from dgl_gt._runtime import recycling

# By the controller in /proc/self/cgroup, for version 2 and version 1: the mount, the limit's file, the usage's file,
# and the entries of memory.stat for cached files, which count as used but can be dropped.
_CGROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    "memory": (
        "/sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        r"^total_(?:in)?active_file (\d+)",
    ),
}
_LEAST_SPILLED = 2**27  # bytes
# Shares of the free memory, above which an array goes to a file. One that is read in order leaves room for the others.
SCATTERED, IN_ORDER, _LONG_LIVED = 0.7, 0.2, 0.015
_quota: int | None = None


def available_bytes(device: torch.device | None = None) -> int:
    """Memory that can still be taken on a GPU, or on the host within the limits of a container or a cluster job."""
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    own = psutil.Process().memory_info().rss
    bounds = [psutil.virtual_memory().available, *_room_in_cgroups(own), *([] if _quota is None else [_quota - own])]
    return max(0, min(bounds))


def must_spill(like: Tensor, *shape: int, share: float = SCATTERED) -> bool:
    """Whether a tensor of this shape on the host would take so much of the free memory that a file should hold it."""
    size = math.prod(shape) * like.element_size()
    return size >= _LEAST_SPILLED and like.is_cpu and size > share * available_bytes()


def in_file(like: Tensor, *shape: int) -> Tensor:
    """A tensor in a nameless temporary file. The system keeps in memory as much of it as there is room for."""
    size = math.prod(shape) * like.element_size()
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # else a full disk would show only later, as a crash
                os.posix_fallocate(file.fileno(), 0, size)
            return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=size)).view(like.dtype).view(shape).detach()
    except OSError as error:
        raise MemoryError(
            f"memory is short, and {format_bytes(size)} cannot go to a file in {tempfile.gettempdir()}: "
            f"{error.strerror}. Set TMPDIR to a folder on a large local disk."
        ) from error


def allocate(like: Tensor, *shape: int, share: float = SCATTERED) -> Tensor:
    """``like.new_empty(shape)``, in a file if memory is short."""
    return in_file(like, *shape) if must_spill(like, *shape, share=share) else like.new_empty(shape)


def set_aside(x: Tensor, share: float = _LONG_LIVED) -> Tensor:
    """``x``, or a copy in a file if it is large for this machine. For what lives long and is only read in order."""
    return in_file(x, *x.shape).copy_(x) if must_spill(x, *x.shape, share=share) else x


def release() -> None:
    """Give back to the system what has been freed. glibc keeps it otherwise, and cannot use it for larger arrays."""
    recycling.drop_idle()
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def share_with(workers: int) -> None:
    """Keep this process to an equal share of what is free now, as one of so many ``workers`` on the host."""
    global _quota
    _quota = None
    if workers > 1:
        _quota = psutil.Process().memory_info().rss + available_bytes() // workers


def _room_in_cgroups(own: int) -> Iterator[int]:
    """What is left under the limit of this process's control group and of each one above it."""
    try:
        memberships = [line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for controllers, group in memberships:
        for controller in _CGROUPS.keys() & controllers.split(","):
            mount, limit, usage, cached = _CGROUPS[controller]
            for folder in (Path(f"{mount}{each}") for each in (group, *Path(group).parents)):
                used = own
                with contextlib.suppress(OSError, ValueError):
                    droppable = re.findall(cached, (folder / "memory.stat").read_text(), re.MULTILINE)
                    used = int((folder / usage).read_text()) - sum(map(int, droppable))
                with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                    yield int((folder / limit).read_text()) - used


def parse_bytes(size: int | str) -> int:
    """Read ``"4GB"``, ``"512 MiB"`` or a number of bytes."""
    import pydantic

    try:
        return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(size))
    except pydantic.ValidationError:
        raise ValueError(f"cannot read the memory size {size!r}. Write it like 4GB or 500MB.") from None


def format_bytes(size: float) -> str:
    """A size in decimal units, rounded up, that ``parse_bytes`` reads."""
    power = next((power for power in (4, 3, 2) if size >= 1000**power), 1)
    return f"{-(-size * 10 // 1000**power) / 10:.1f} {' KMGT'[power]}B"
