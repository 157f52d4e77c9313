"""The worker process. It reads requests from standard input, answers on standard output, and dies with its parent."""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from pathlib import Path
from typing import IO, Any


def send(stream: IO[bytes], message: Any) -> None:
    """Write one message to the other end of a private pipe."""
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _listen(stream: IO[bytes], requests: "queue.SimpleQueue[Any]") -> None:
    """The pipe closes however the parent ends, also by ``kill -9``, and then so does this process."""
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        os._exit(0)


def main(threads: int, workers: int) -> None:
    """Take the data and models, say whether they loaded, then answer each request with an ``Outcome``."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    incoming, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a model prints must not reach the pipe
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    with contextlib.suppress(OSError):  # when memory runs out, Linux should end a cell and not the sweep
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        from zoo.sweeps.cell import Cells

        cells = Cells(requests.get(), threads, workers)
    except Exception as error:
        send(answers, f"{type(error).__name__}: {error}")
        os._exit(1)
    send(answers, None)
    while True:
        method, *arguments = requests.get()
        outcome = getattr(cells, method)(*arguments)
        sys.stdout.flush()
        send(answers, outcome)
