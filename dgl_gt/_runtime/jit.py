"""Compiling and launching threaded Numba kernels beside torch."""

import bisect
import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
import xxhash
from numba.core import event
from numba.core.registry import cpu_target

# Only ``prange`` loops are threaded; Numba's other parallel rewrites just lengthen compilation.
_ONLY_PRANGE = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)
_LAUNCH = threading.Lock()  # Numba's portable threading layer aborts on concurrent launches
_NUMBA = threading.local()  # as its thread count is
_THREAD_OWNER: dict[str, int] = {}
_COMPILE_TIMES: list[float] = []

Kernel = Callable[..., Any]


def clock() -> float:
    """Seconds on a clock that stands still while a kernel is compiled or loaded."""
    return time.perf_counter() - sum(_COMPILE_TIMES)


def thread_count() -> int:
    """The threads that a kernel runs on: torch's, within Numba's limit."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def claim_threads() -> None:
    """Call before threaded work. Its thread pool does not survive ``fork``, and the child would hang or be killed."""
    if _THREAD_OWNER.setdefault("process", process := os.getpid()) != process:
        raise RuntimeError(
            "this process was forked from one that had run a dgl-gt kernel, whose threads do not survive that. Start "
            "processes with multiprocessing.get_context('spawn'), or for a DataLoader multiprocessing_context='spawn'."
        )


@functools.cache
def compiles_for(feature: str) -> bool:
    """Whether kernels use a feature, by LLVM's name: as this processor has it, or as ``NUMBA_CPU_FEATURES`` says."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def kernel(signature: str, *constants: object) -> Callable[[Kernel], Kernel]:
    """Compile a function with a ``prange`` loop at its first call, cache it on disk, and run it on torch's threads.

    A closure lists the ``constants`` that it closes over, so that each variant has a name and cache file of its own.
    """

    def decorate(function: Kernel) -> Kernel:
        compiled = functools.cache(functools.partial(_compile, function, signature, constants))

        def launch(*arguments: object) -> object:
            claim_threads()
            with _LAUNCH:
                threads = torch.get_num_threads()
                if getattr(_NUMBA, "threads", None) != threads:  # setting them takes as long as a small kernel
                    numba.set_num_threads(thread_count())
                    _NUMBA.threads = threads
                try:
                    return compiled()(*arguments)
                finally:
                    if torch.get_num_threads() != threads:  # Numba shares torch's OpenMP runtime, and resets it
                        torch.set_num_threads(threads)

        return launch

    return decorate


@functools.cache
def _sources_digest(folder: Path) -> str:
    """Numba watches only a kernel's own file, but helpers from the files beside it are compiled into it too."""
    return xxhash.xxh32_hexdigest(b"".join(file.read_bytes() for file in sorted(folder.glob("*.py"))))


@functools.cache
def _announce() -> None:
    if sys.stderr is not None:
        print("dgl-gt: compiling kernels for this processor. It takes up to half a minute, once.", file=sys.stderr)


class _Announcer(event.Listener):
    """Numba tells it of a compilation, and not of a load from the cache."""

    def on_start(self, event: object) -> None:
        _announce()

    def on_end(self, event: object) -> None:
        pass


def _compile(function: Kernel, signature: str, constants: tuple[object, ...]) -> Kernel:
    """A cache that is missing, damaged, full or read-only costs a compilation and nothing else."""
    start, digest = time.perf_counter(), _sources_digest(Path(function.__code__.co_filename).parent)
    function.__qualname__ = "_".join([function.__name__, *map(str, constants), digest])
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    jit = functools.partial(numba.njit, parallel=dict(_ONLY_PRANGE), **options)
    dispatcher: Any = jit()(function)
    try:
        dispatcher.enable_caching()
        with event.install_listener("numba:compile", _Announcer()):
            dispatcher.compile(signature)
    except Exception:  # a damaged file may raise anything, and a fault of the kernel's own is raised again below
        if not dispatcher.overloads:
            with contextlib.suppress(OSError):
                dispatcher.recompile()  # empties the cache, so that the next process can fill it
            dispatcher = jit(signature)(function)
    dispatcher.disable_compile()
    _COMPILE_TIMES.append(time.perf_counter() - start)
    return dispatcher


def split_evenly(cumulative_cost: np.ndarray, parts: int, row_cost: int = 0) -> np.ndarray:
    """Bounds ``[parts + 1]`` that cut rows into runs of about equal cost, given the running cost ``[rows + 1]``.

    Each row costs ``row_cost`` on top.
    """

    def cost(row: int) -> int:
        return cumulative_cost.item(row) + row_cost * row

    rows = len(cumulative_cost) - 1
    inner = (bisect.bisect_left(range(rows), part * int(cost(rows)) // parts, key=cost) for part in range(1, parts))
    return np.array([0, *inner, rows], np.int64)
