"""Running jobs on a Dask cluster. Data, models and results travel over Dask's connections, never through a disk."""

import concurrent.futures
import contextlib
import functools
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from zoo.sweeps.jobs import Job, Outcome, failure
from zoo.sweeps.pool import Pool

try:
    import distributed
    from distributed.comm import get_address_host
except ImportError as error:
    raise ValueError("a sweep on Dask needs the package distributed. Run: pip install 'dgl-gt[dask]'") from error

_IDLE_SECONDS = 60
_CHUNK_BYTES = 2**26  # a message of Dask's cannot hold 4 GiB


class _Installed(distributed.WorkerPlugin):
    """The sweep's pool on one worker. The scheduler sends it once to each, also to those that join later."""

    def __init__(self, chunks: int) -> None:
        self.chunks = chunks

    def setup(self, worker: Any) -> None:
        self.pool, self._lock = Pool(b""), threading.Lock()

    def loaded(self, name: str) -> Pool:
        """The pool, with the data from the scheduler and the number of cells that this host runs at once."""
        client, host = distributed.get_client(), get_address_host(distributed.get_worker().address)
        self.pool.workers = sum(n for address, n in client.nthreads().items() if get_address_host(address) == host)
        with self._lock:
            if not self.pool.payload:
                self.pool.payload = b"".join(client.get_metadata([name, str(at)]) for at in range(self.chunks))
        return self.pool

    def teardown(self, worker: Any) -> None:
        self.pool.close()


def _run(plugin: str, job: Job) -> list[Outcome]:
    pool: Pool = distributed.get_worker().plugins[plugin].loaded(plugin)  # type: ignore[attr-defined]
    try:
        outcomes = list(pool.run(job))
    except ChildProcessError:
        if not pool.closed:
            raise
    if pool.closed:  # the worker is leaving, which says nothing about the job
        raise distributed.Reschedule
    timer = threading.Timer(_IDLE_SECONDS, pool.rest)  # a client that was killed cannot remove its plugin
    timer.daemon = True
    timer.start()
    return outcomes


@contextlib.contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"cannot reach a Dask scheduler at {scheduler}: {error}. Start one with `dask scheduler`."
        ) from error
    with client:
        yield client


def run_on_dask(
    payload: bytes, jobs: Sequence[Callable[[], Job]], scheduler: Any, name: str
) -> Generator[Outcome, None, None]:
    """Outcomes as their jobs end, given an address or a client. Dask repeats the job of a worker that is lost.

    ``name`` is the same for a sweep that goes on, which thereby replaces what a killed one left on the workers.
    """
    with _connected(scheduler) as client:
        pending: dict[Any, Job] = {}
        try:
            _install(client, payload, name)
            for job in (make() for make in jobs):
                call = functools.partial(_run, name, job)  # Dask would take a dataclass argument apart
                pending[client.submit(call, key=f"sweep-{uuid.uuid4().hex}")] = job
            for future in distributed.as_completed(list(pending), loop=client.loop):
                yield from _outcomes(future, pending.pop(future))
                future.release()
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be gone
                client.cancel(list(pending))
                client.set_metadata(name, {})
                client.unregister_worker_plugin(name)


def _install(client: Any, payload: bytes, name: str) -> None:
    starts = range(0, len(payload), _CHUNK_BYTES)
    for at, start in enumerate(starts):
        client.set_metadata([name, str(at)], payload[start : start + _CHUNK_BYTES])
    try:
        client.register_plugin(_Installed(len(starts)), name=name)
    except ImportError as error:
        raise ValueError(f"a Dask worker cannot run the sweep: {error}. Install dgl-gt on every worker.") from error


def _outcomes(future: Any, job: Job) -> list[Outcome]:
    try:
        return future.result()
    except distributed.KilledWorker:
        lost = failure("every Dask worker that tried this cell was lost. Give the workers more memory or time.")
        steps = [None] if job.weights is None else job.test_fractions
        return [Outcome(job.key, step, lost) for step in steps]
    except (concurrent.futures.CancelledError, distributed.comm.CommClosedError) as error:
        raise OSError(f"the Dask scheduler was lost ({error}). Run the same sweep again to go on.") from error
