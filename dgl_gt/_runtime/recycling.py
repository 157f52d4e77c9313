"""Using large buffers again, on Linux.

The C library maps each array above 32 MiB anew, and hands smaller ones back as its heap shrinks after each step. The
system then clears their pages, which takes about as long as a kernel's own work. An idle buffer is marked as free, so
the system may still take its pages whenever it needs them.
"""

import contextlib
import math
import mmap
import sys
import weakref

import numpy as np
import torch
from torch import Tensor

_LEAST, _MOST, HUGE_PAGE = 2**21, 2**28, 2**21
_IDLE: list[mmap.mmap] = []  # the last one is the most recent. No lock guards it, since a finaliser may run at any time


def suits(size: int) -> bool:
    """Whether an array of so many bytes is worth recycling."""
    return _LEAST <= size <= _MOST and sys.platform == "linux"


def recycled(like: Tensor, *shape: int) -> Tensor:
    """``like.new_empty(shape)`` on the host. A new buffer displaces idle ones, so that they never raise the peak."""
    size = math.prod(shape) * like.element_size()
    length = -(-size // HUGE_PAGE) * HUGE_PAGE
    if (buffer := _take(length)) is None:
        with contextlib.suppress(IndexError):
            dropped = 0
            while dropped < length:
                dropped += len(_IDLE.pop(0))
        buffer = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        _advise(buffer, "MADV_HUGEPAGE", 0, size - size % HUGE_PAGE)  # the rest takes only the pages that it needs
    weakref.finalize(array := np.frombuffer(buffer, np.uint8, size), _give_back, buffer).atexit = False
    return torch.from_numpy(array).view(like.dtype).view(shape).detach()


def drop_idle() -> None:
    _IDLE.clear()


def _take(length: int) -> mmap.mmap | None:
    for buffer in _IDLE[::-1]:
        if len(buffer) == length:
            with contextlib.suppress(ValueError):  # another thread was first
                _IDLE.remove(buffer)
                return buffer
    return None


def _give_back(buffer: mmap.mmap) -> None:
    _advise(buffer, "MADV_FREE")
    _IDLE.append(buffer)


def _advise(buffer: mmap.mmap, advice: str, *span: int) -> None:
    with contextlib.suppress(OSError, AttributeError):  # not every kernel, or build of Python, has each
        buffer.madvise(getattr(mmap, advice), *span)
