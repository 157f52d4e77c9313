import functools
import subprocess
import sys

import psutil
import pytest

import zoo
from dgl_gt.memory import available_bytes
from zoo.cli.sweep import CELLS_FAILED
from zoo.models import registry
from zoo.sweeps.execute.payload import pack
from zoo.sweeps.execute.runner import local_runner

STUDY = """
module = "trouble.py"
models = ["trouble"]
seeds = [0]
test_fractions = [0.3, 0.6, 1]
[data]
dataset = "sphere"
dataset_option = {{ num_nodes = 400 }}
[options]
epochs = 3
hidden = 8
[model_options.trouble]
how = "{how}"
nodes = {nodes}
gate = '{gate}'
"""


def command(tmp_path, how, nodes):
    (file := tmp_path / "study.toml").write_text(STUDY.format(how=how, nodes=nodes, gate=tmp_path / "gate"))
    return [sys.executable, "-m", "zoo", "sweep", file, "--train-fractions", "0.2,1", "--out", tmp_path / "out"]


def test_after_kill_9_it_goes_on_to_the_same_scores(sphere, trouble, tmp_path, wait_until, is_gone):
    gate, out = tmp_path / "gate", tmp_path / "out"
    own = {"how": "wait", "nodes": 200, "gate": str(gate)}
    same = {"seeds": [0], "train_fractions": [0.2, 1], "test_fractions": [0.3, 0.6, 1], "epochs": 3, "hidden": 8}
    same |= {"models": ["trouble"], "module": trouble, "model_options": {"trouble": own}}
    with subprocess.Popen(command(tmp_path, "wait", 200)) as first:
        try:
            wait_until(gate.exists)
            worker = psutil.Process(int(gate.read_text()))
            with pytest.raises(OSError, match="another sweep or search is running"):
                zoo.sweep(sphere, out=out, **same)
        finally:
            first.kill()
    wait_until(lambda: is_gone(worker))
    kept = {file: file.stat().st_mtime_ns for file in (out / "runs").iterdir()}
    rows = zoo.sweep(sphere, out=out, **same).rows
    assert len(kept) == 4 and kept == {file: file.stat().st_mtime_ns for file in kept}
    for row in rows:
        options = own if row["model"] == "trouble" else {"hidden": 8}
        run = zoo.train(sphere, row["model"], protocol="paper", fraction=row["train_fraction"], epochs=3, **options)
        assert row["score"] == run.score(row["test_fraction"])["score"]


def test_a_killed_cell_takes_no_other_with_it(trouble, tmp_path, read_rows):
    arguments = [*command(tmp_path, "die", 60), "--set", "epochs=2"]
    arguments[arguments.index("0.2,1")] = "1"
    ended = subprocess.run(arguments, capture_output=True, text=True)
    assert ended.returncode == CELLS_FAILED and "1 of 6 cells failed" in ended.stderr
    rows = read_rows(tmp_path / "out")
    assert [row["status"] for row in rows] == ["done", "out-of-memory", *["done"] * 4]
    assert rows[1]["score"] == "" and {row["epochs"] for row in rows} == {"2"}


def test_failures_peaks_and_names_are_each_cells_own(sphere, trouble, tmp_path, read_rows):
    registry.import_models(trouble)
    hows = {"=1+1": "raise", "<b>$\\x$ 图": "allocate", "_large": "fill"}
    for name in hows:
        zoo.register(name)(registry._BUILDERS["trouble"])
    grid = {"seeds": [0], "train_fractions": [1], "test_fractions": [1], "epochs": 1, "hidden": 8, "nodes": 200}
    grid |= {"model_options": {name: {"how": how} for name, how in hows.items()}, "out": tmp_path}
    rows = zoo.sweep(sphere, list(hows), **grid).rows
    assert [row["status"] for row in rows] == ["failed", "out-of-memory", "done", "done"]
    assert rows[2]["peak_bytes"] - rows[3]["peak_bytes"] == pytest.approx(300e6, rel=0.2)
    assert read_rows(tmp_path)[0]["model"] == "'=1+1"
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;alert(1)" in page
    again = zoo.sweep(sphere, list(hows), dry_run=True, **grid).rows
    assert [row["status"] for row in again] == ["pending", "pending", "done", "done"]
    assert again[3]["estimated_bytes"] / rows[3]["peak_bytes"] > 0.5


def test_local_workers_share_the_memory(sphere, trouble, tmp_path):
    grid = {"seeds": [0, 1], "train_fractions": [1], "test_fractions": [1], "how": "report", "nodes": 200}
    for row in zoo.sweep(sphere, ["trouble"], module=trouble, baseline=False, workers=2, out=tmp_path, **grid).rows:
        assert int(row["error"].split()[-1]) < 0.7 * available_bytes()


def test_a_worker_that_dies_between_jobs_fails_none(wait_until):
    def process_id():
        return runner.call(functools.partial(eval, "{'id': __import__('os').getpid()}", {}))

    with local_runner(pack({}, [])) as runner:
        (first := psutil.Process(process_id()["id"])).kill()
        wait_until(lambda: not first.is_running())
        assert (second := process_id())["status"] == "done" and process_id() == second
    assert not psutil.pid_exists(second["id"])


def test_data_that_a_worker_cannot_load_stops_the_sweep_with_the_cause():
    with local_runner(b"") as runner, pytest.raises(ChildProcessError, match=r"could not load the data .*EOFError"):
        runner.call(print)


def test_a_model_that_cannot_travel_gets_a_message(sphere, tmp_path):
    with (tmp_path / "log").open("w") as log:
        zoo.register("logging")(lambda in_feats, out_feats: log.write("built"))
        with pytest.raises(ValueError, match="cannot send logging to a worker"):
            zoo.sweep(sphere, ["logging"], seeds=[0], train_fractions=[1], test_fractions=[1], out=tmp_path / "out")
