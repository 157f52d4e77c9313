"""Compiling and launching threaded Numba kernels beside torch."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

# Only ``prange`` loops are threaded; Numba's other parallel rewrites just lengthen compilation.
_ONLY_PRANGE = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)
_LAUNCH = threading.Lock()  # Numba's portable threading layer aborts on concurrent launches

_COMPILE_TIMES: list[float] = []

Kernel = Callable[..., Any]


def clock() -> float:
    """Seconds on a clock that stands still while a kernel is compiled or loaded."""
    return time.perf_counter() - sum(_COMPILE_TIMES)


def thread_count() -> int:
    """The threads that a kernel runs on: torch's, within Numba's limit."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def kernel(signature: str, *constants: object) -> Callable[[Kernel], Kernel]:
    """Compile a function with a ``prange`` loop at its first call, cache it on disk, and run it on torch's threads.

    A closure lists the ``constants`` that it closes over, so that each variant has a name and cache file of its own.
    """

    def decorate(function: Kernel) -> Kernel:
        function.__qualname__ = "_".join([function.__name__, *map(str, constants)])
        dispatcher = numba.njit(parallel=dict(_ONLY_PRANGE), nogil=True, error_model="numpy")(function)  # type: ignore[call-overload]

        def launch(*arguments: object) -> object:
            with _LAUNCH:
                threads = torch.get_num_threads()
                numba.set_num_threads(thread_count())
                try:
                    if not dispatcher.overloads:
                        _compile(dispatcher, signature)
                    return dispatcher(*arguments)
                finally:
                    if torch.get_num_threads() != threads:  # Numba shares torch's OpenMP runtime, and resets it
                        torch.set_num_threads(threads)

        return launch

    return decorate


def _compile(dispatcher: Any, signature: str) -> None:
    start = time.perf_counter()
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
        dispatcher.enable_caching()
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    _COMPILE_TIMES.append(time.perf_counter() - start)


def split_evenly(cumulative_cost: np.ndarray, parts: int) -> np.ndarray:
    """Bounds ``[parts + 1]`` that cut rows into runs of about equal cost, given the running cost ``[rows + 1]``."""
    bounds = np.searchsorted(cumulative_cost, np.arange(parts + 1) * int(cumulative_cost[-1]) // parts)
    bounds[-1] = len(cumulative_cost) - 1
    return bounds
