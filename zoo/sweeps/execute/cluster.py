"""Running jobs on a Dask cluster. Data, models and results travel over Dask's connections, never through a disk."""

import contextlib
import hashlib
import multiprocessing
import os
import platform
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from functools import partial
from pathlib import Path
from typing import Any

from zoo.sweeps.execute.pool import Pool
from zoo.sweeps.execute.runner import Runner
from zoo.sweeps.execute.worker import Figures, failure

try:
    import distributed
    from distributed.comm import CommClosedError, get_address_host
except ImportError as error:
    raise ValueError("a sweep on Dask needs the package distributed. Run: pip install distributed") from error

_CHUNK_BYTES = 2**26  # a message of Dask's cannot hold 4 GiB


class _PoolPlugin(distributed.WorkerPlugin):
    """The pool on one worker. The scheduler sends it to each, also to those that join later."""

    def __init__(self, name: str, chunks: int) -> None:
        self.name, self.chunks = name, chunks

    def setup(self, worker: Any) -> None:
        multiprocessing.current_process().daemon = False  # under a nanny it could not start processes otherwise
        self.pool, self._host, self._lock = Pool(), get_address_host(worker.address), threading.Lock()

    def teardown(self, worker: Any) -> None:
        self.pool.close()

    def run(self, job: bytes) -> Figures:
        client, pool = distributed.get_client(), self.pool
        pool.workers = sum(count for at, count in client.nthreads().items() if get_address_host(at) == self._host)
        with self._lock:
            pool.payload = pool.payload or b"".join(client.get_metadata([self.name, at]) for at in range(self.chunks))
        try:
            return pool.run(job)
        finally:
            if pool.closed:  # the worker is leaving, which says nothing about the job
                raise distributed.Reschedule


def _run(name: str, job: bytes) -> Figures:
    return distributed.get_worker().plugins[name].run(job)  # type: ignore[attr-defined]


def _result(future: Future[Figures]) -> Figures:
    try:
        return future.result()
    except distributed.KilledWorker:
        return failure("every Dask worker that tried this cell was lost. Give the workers more memory or time.")


def _connected(address: Any) -> contextlib.AbstractContextManager[Any]:
    if isinstance(address, distributed.Client):
        return contextlib.nullcontext(address)
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        advice = "Start one with `dask scheduler`."
        raise OSError(f"cannot reach a Dask scheduler at {address}: {error}. {advice}") from error


@contextlib.contextmanager
def dask_runner(payload: bytes, scheduler: Any, out: Path) -> Iterator[Runner]:
    """The workers of an address or a client. Dask repeats the job of a worker that is lost."""
    # A sweep that goes on has the same name, and so replaces what a killed one left on the cluster.
    name = "dgl-gt-" + hashlib.sha256(os.fsencode(f"{platform.node()}:{out.resolve()}")).hexdigest()[:16]
    with _connected(scheduler) as client:
        executor, starts = client.get_executor(pure=False), range(0, len(payload), _CHUNK_BYTES)
        try:
            for at, start in enumerate(starts):
                client.set_metadata([name, at], payload[start : start + _CHUNK_BYTES])
            client.register_plugin(_PoolPlugin(name, len(starts)))
            # One job more than there are threads tells an adaptive cluster to grow.
            yield Runner(partial(executor.submit, _run, name), lambda: sum(client.nthreads().values()) + 1, _result)
        except ImportError as error:
            raise ValueError(f"a Dask worker cannot run the sweep: {error}. Install dgl-gt on every worker.") from error
        except (CancelledError, CommClosedError) as error:
            raise OSError("the Dask scheduler was lost. Run the same command again to go on.") from error
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be gone
                executor.shutdown(wait=False)
                client.set_metadata(name, {})
                client.unregister_worker_plugin(name)
