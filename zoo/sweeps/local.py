"""Running jobs on this machine."""

import queue
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from zoo.sweeps.jobs import Job, Outcome
from zoo.sweeps.pool import Pool


def run_locally(payload: bytes, jobs: Sequence[Callable[[], Job]], workers: int) -> Generator[Outcome, None, None]:
    """Outcomes as they arrive from ``workers`` processes, which share torch's threads. Jobs are made when due."""
    pool = Pool(payload, max(1, torch.get_num_threads() // workers), min(workers, len(jobs)))
    threads = ThreadPoolExecutor(workers)
    arrived: queue.SimpleQueue[Outcome | BaseException | None] = queue.SimpleQueue()

    def work(make: Callable[[], Job]) -> None:
        try:
            for outcome in pool.run(make()):
                arrived.put(outcome)
            arrived.put(None)
        except BaseException as error:
            arrived.put(error)

    try:
        for make in jobs:
            threads.submit(work, make)
        for _ in jobs:
            while (item := arrived.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        pool.close()
        threads.shutdown()
