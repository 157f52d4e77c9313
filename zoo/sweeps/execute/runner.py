"""Handing jobs to workers as these become free. A job is a function of the data that gives a dict of figures.

Dask's own workers import this, ``cluster``, ``pool`` and ``worker``. So these import torch only where they use it.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from zoo.sweeps.execute.pool import Pool
from zoo.sweeps.execute.worker import Figures

Job = Callable[[Any], Figures]
Tag = TypeVar("Tag")
_LOOK_SECONDS = 5  # between looks for workers that have joined


@dataclass(frozen=True)
class Runner:
    """``submit`` starts a pickled job, ``slots`` says how many may run now, and ``result`` waits for one."""

    submit: Callable[[bytes], Future[Figures]]
    slots: Callable[[], int]
    result: Callable[[Future[Figures]], Figures] = Future.result

    def call(self, job: Job) -> Figures:
        """Run one job."""
        return self.result(self.submit(pickle.dumps(job)))

    def results(self, next_job: Callable[[], tuple[Tag, Job] | None]) -> Iterator[tuple[Tag, Figures]]:
        """Each job's tag and figures as it ends. ``next_job`` is asked when a worker is free, so it can use them."""
        running: dict[Future[Figures], Tag] = {}
        while True:
            while len(running) < self.slots() and (tagged := next_job()) is not None:
                running[self.submit(pickle.dumps(tagged[1]))] = tagged[0]
            if not running:
                return
            for future in wait(running, _LOOK_SECONDS, FIRST_COMPLETED).done:
                yield running.pop(future), self.result(future)


@contextlib.contextmanager
def local_runner(payload: bytes, workers: int = 1) -> Iterator[Runner]:
    """Processes on this machine, which share torch's threads. Each starts with its first job."""
    import torch

    pool = Pool(payload, max(1, torch.get_num_threads() // workers), workers)
    with ThreadPoolExecutor(workers) as threads, contextlib.closing(pool):
        yield Runner(lambda job: threads.submit(pool.run, job), lambda: workers)


def check_workers(workers: int, scheduler: Any, devices: set[str]) -> None:
    """Refuse what ``open_runner`` could not run jobs for these devices on."""
    from dgl_gt._runtime.checks import check_counts
    from dgl_gt._runtime.devices import resolve_device

    check_counts(workers=workers)
    if scheduler is not None and workers != 1:
        raise ValueError("workers counts local processes, so it does not go with a scheduler. Start Dask workers.")
    for device in devices if scheduler is None else ():
        resolve_device(device)


def open_runner(payload: bytes, workers: int, scheduler: Any, out: Path) -> contextlib.AbstractContextManager[Runner]:
    """Local processes, or those of a Dask scheduler, for the work whose folder is ``out``."""
    if scheduler is None:
        return local_runner(payload, workers)
    from zoo.sweeps.execute.cluster import dask_runner

    return dask_runner(payload, scheduler, out)
