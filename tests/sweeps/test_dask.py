import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import zoo
from dgl_gt.memory import available_bytes

distributed = pytest.importorskip("distributed")

# Dask's command, in a process that may only bind and connect to the loopback address.
DASK = """
import os, sys
def only_loopback(event, arguments):
    if event in ("socket.connect", "socket.bind") and arguments[1][0] != "127.0.0.1":
        print("refused:", event, arguments[1], file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(only_loopback)
from dask.cli import run_cli
run_cli()
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(request, tmp_path, wait_until):
    """A scheduler's address, and two worker processes in a folder of their own."""
    (home := tmp_path / "cluster").mkdir()
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", DASK, *arguments, *LOOPBACK], cwd=home)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0", "--scheduler-file", file := home / "scheduler.json")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        options = getattr(request, "param", "--no-nanny"), "--nthreads", "1", "--local-directory", home
        yield address, [start("worker", address, *options) for _ in range(2)]


def test_a_lost_worker_changes_no_score(sphere, trouble, tmp_path, cluster, wait_until, is_gone, monkeypatch):
    monkeypatch.setattr("zoo.sweeps.execute.cluster._CHUNK_BYTES", 5000)
    (address, workers), gate = cluster, tmp_path / "gate"
    own = {"how": "wait", "nodes": 200, "gate": str(gate)}
    grid = {"seeds": [0], "train_fractions": [0.2, 1], "test_fractions": [0.5, 1], "epochs": 3, "hidden": 8, **own}

    def kill_the_waiting_worker():
        wait_until(gate.exists)
        cell = psutil.Process(int(gate.read_text()))
        next(worker for worker in workers if worker.pid == cell.ppid()).kill()
        wait_until(lambda: is_gone(cell))

    with distributed.Client(address, set_as_default=False) as client, ThreadPoolExecutor(1) as thread:
        client.wait_for_workers(2, timeout=90)
        killing = thread.submit(kill_the_waiting_worker)
        rows = zoo.sweep(sphere, ["trouble"], module=trouble, scheduler=client, out=tmp_path / "out", **grid).rows
        killing.result()
    (survivor,) = (worker for worker in workers if worker.poll() is None)
    assert not [child for child in psutil.Process(survivor.pid).children() if "popen_loky" in str(child.cmdline())]
    assert {row["status"] for row in rows} == {"done"}
    grid["test_fractions"] = [0.3, 0.5, 1]  # by address, and the weights travel back to the worker
    more = zoo.sweep(sphere, ["trouble"], module=trouble, scheduler=address, out=tmp_path / "out", **grid).rows
    assert len(more) == 12 and [row for row in more if row["test_fraction"] != 0.3] == rows
    for row in more:
        options = own if row["model"] == "trouble" else {"hidden": 8}
        run = zoo.train(sphere, row["model"], protocol="paper", fraction=row["train_fraction"], epochs=3, **options)
        assert row["score"] == run.score(row["test_fraction"])["score"]


@pytest.mark.parametrize("cluster", ["--nanny"], indirect=True)
def test_workers_under_nannies_share_the_memory_of_their_host(sphere, trouble, tmp_path, cluster):
    grid = {"seeds": [0], "train_fractions": [1], "test_fractions": [1], "how": "report", "nodes": 200}
    with distributed.Client(cluster[0], set_as_default=False) as client:
        client.wait_for_workers(2, timeout=90)
        result = zoo.sweep(sphere, ["trouble"], module=trouble, baseline=False, scheduler=client, out=tmp_path, **grid)
    assert int(result.rows[0]["error"].split()[-1]) < 0.7 * available_bytes()


def test_a_search_leaves_what_train_gives_for_its_best_values(sphere, tmp_path, cluster):
    run = zoo.tune(sphere, "gcn", trials=4, scheduler=cluster[0], out=tmp_path / "out", epochs=3, hidden=8)
    trained = zoo.train(sphere, "gcn", epochs=3, hidden=8, **run.metrics["tuning"]["values"])
    assert (run.metrics["val"], run.metrics["test"]) == (trained.metrics["val"], trained.metrics["test"])
    assert len((tmp_path / "out" / "tuning" / "trials.csv").read_text().splitlines()) == 5


def test_a_missing_scheduler_gets_a_message(sphere, tmp_path):
    import socket

    import dask

    grid = {"seeds": [0], "train_fractions": [1], "test_fractions": [1], "out": tmp_path}
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="cannot reach a Dask scheduler"):
            zoo.sweep(sphere, ["mlp"], scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}", **grid)
