"""Worker processes that are kept between jobs, and replaced when one dies.

Each is a loky executor of its own, so a death costs one job. Nothing is forked, and the user's script needs no guard.
"""

import os
import threading

import loky

from zoo.sweeps.execute import worker

_IDLE_SECONDS = 60  # a Dask client that was killed cannot close its pools
_NO_RECYCLING = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**62)}  # loky would take a graph's patterns for a leak


class Pool:
    """Runs jobs on the data and models in ``payload``, with a process for each thread that is running one.

    A process has ``threads`` of torch's, or what its environment says, and the memory of one of ``workers``.
    """

    def __init__(self, payload: bytes = b"", threads: int | None = None, workers: int = 1) -> None:
        self.payload, self.threads, self.workers, self.closed = payload, threads, workers, False
        self._idle: list[loky.ProcessPoolExecutor] = []
        self._all: list[loky.ProcessPoolExecutor] = []
        self._lock = threading.Lock()

    def run(self, job: bytes) -> worker.Figures:
        """The figures of a job, also of one that ends its process."""
        process = self._take()
        try:
            figures, usable = process.submit(worker.run, job).result()
        except loky.BrokenProcessPool as error:
            if "SIGKILL" in str(error):
                advice = "Use a smaller fraction or a narrower model."
                return worker.failure(f"the worker process was killed, most likely for memory. {advice}", True)
            return worker.failure(" ".join(str(error).split()))
        if usable:
            self._idle.append(process)
        else:
            process.shutdown(kill_workers=True)
        return figures

    def _take(self) -> loky.ProcessPoolExecutor:
        with self._lock:
            if self.closed:
                raise ChildProcessError("the sweep has ended.")
            if reused := bool(self._idle):
                process = self._idle.pop()
            else:
                arguments = os.getpid(), [self.payload], self.threads, self.workers
                process = loky.ProcessPoolExecutor(
                    1, timeout=_IDLE_SECONDS, initializer=worker.start, initargs=arguments, env=_NO_RECYCLING
                )
                self._all.append(process)
        try:
            problem = process.submit(worker.problem).result()
        except (loky.BrokenProcessPool, BrokenPipeError):
            if reused:  # it died while it had no job
                return self._take()
            problem = "it ended unexpectedly"
        if problem is not None:
            raise ChildProcessError(
                f"a worker process could not load the data and models: {problem.rstrip('.')}. Check that it has the "
                "memory for the data, and that what your models import is installed where it runs."
            )
        return process

    def close(self) -> None:
        """End every process, also in the middle of a job."""
        with self._lock:
            self.closed = True
            for process in self._all:
                process.shutdown(kill_workers=True)
