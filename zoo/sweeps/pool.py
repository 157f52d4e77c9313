"""Worker processes that are kept between jobs, and replaced when one dies.

They are fresh interpreters: nothing is forked, and the user's script is not imported again, so it needs no guard.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from zoo.sweeps.jobs import Job, Outcome, failure
from zoo.sweeps.worker import send

_START = "import sys; sys.path[:] = sys.argv[3:]; from zoo.sweeps.worker import main; main(*map(int, sys.argv[1:3]))"


class _Process:
    def __init__(self, threads: int, workers: int) -> None:
        command = [sys.executable, "-c", _START, str(threads), str(workers), *map(str, sys.path)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, request: Any) -> Any:
        """The answer, or a ``ChildProcessError`` if the process dies first."""
        assert self.process.stdin is not None and self.process.stdout is not None
        try:
            send(self.process.stdin, request)
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):  # ValueError: closed by another thread
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            raise ChildProcessError(self._cause()) from None

    @property
    def killed(self) -> bool:
        """Whether it ended as a process does that the system kills for memory."""
        return os.name == "posix" and self.process.returncode == -signal.SIGKILL

    def _cause(self) -> str:
        if self.killed:
            return "the worker process was killed, most likely for memory. Use a smaller fraction or a narrower model."
        code = self.process.returncode or 0
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return f"the worker process ended unexpectedly ({how})."

    def close(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self.process:  # closes the pipes
            pass
        self.process.wait()


class Pool:
    """Runs jobs on the data and models in ``payload``, with a process for each thread that is running one.

    ``threads`` is torch's thread count in each process, or 0 for what its environment says. Each process takes
    its share of the memory, as one of ``workers`` on the host.
    """

    def __init__(self, payload: bytes, threads: int = 0, workers: int = 1) -> None:
        self.payload, self.threads, self.workers, self.closed = payload, threads, workers, False
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()
        self._lock = threading.Lock()

    def run(self, job: Job) -> Iterator[Outcome]:
        """Each step's outcome as it ends. A failed training ends the job, and a failed scoring does not."""
        if job.weights is None:
            yield (trained := self._step(job, None))
            if trained.weights is None:
                return
            job = replace(job, weights=trained.weights)
        for fraction in job.test_fractions:
            yield self._step(job, fraction)

    def rehearse(self, model: str, options: dict[str, Any], on_reference: bool) -> list[float] | None:
        """A config's rehearsal, or None if it ends its process."""
        process = self._take()
        self._idle.append(process)
        try:
            return process.ask(("rehearse", model, options, on_reference))
        except ChildProcessError:
            return None

    def _step(self, job: Job, test_fraction: float | None) -> Outcome:
        process = self._take()
        try:
            outcome: Outcome = process.ask(("step", job, test_fraction))
        except ChildProcessError as error:
            outcome = Outcome(job.key, test_fraction, failure(str(error), process.killed))
        if process.process.poll() is not None or outcome.figures.get("retire"):
            self._retire(process)
        else:
            self._idle.append(process)
        return outcome

    def _take(self) -> _Process:
        with self._lock:
            if self.closed:
                raise ChildProcessError("the sweep has ended.")
            while self._idle:
                if (process := self._idle.pop()).process.poll() is None:
                    return process
            process = _Process(self.threads, self.workers)
            self._all.add(process)
        try:
            problem = process.ask(self.payload)
        except ChildProcessError as error:
            problem = str(error)
        if problem is not None:
            self._retire(process)
            raise ChildProcessError(
                f"a worker process could not load the data and models: {problem.rstrip('.')}. Check that it has the "
                "memory for the data, and that what your models import is installed where it runs."
            )
        return process

    def _retire(self, process: _Process) -> None:
        self._all.discard(process)
        process.close()

    def rest(self) -> None:
        """End the processes that have no job."""
        with self._lock:
            while self._idle:
                self._retire(self._idle.pop())

    def close(self) -> None:
        """End every process, also in the middle of a job."""
        with self._lock:
            self.closed = True
            for process in list(self._all):
                self._retire(process)
