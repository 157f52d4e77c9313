import dataclasses
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import dgl_gt_datasets as datasets
import zoo
from zoo.cli import app

EXAMPLES = Path(__file__).parents[2] / "examples"
PAPER = ["arxiv_year", "snap_patents", "ogbn_mag"]


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return ended.value.code


@pytest.mark.parametrize("name", PAPER)
@pytest.mark.parametrize("quick", [["--quick"], []])
def test_a_paper_example_asks_for_a_valid_sweep(name, quick, sphere, tmp_path, monkeypatch):
    class Planned(Exception):
        pass

    def stop(steps, *_):
        raise Planned(len(steps))

    monkeypatch.setattr(datasets, "load", lambda name, features: dataclasses.replace(sphere, name=name))
    monkeypatch.setattr("zoo.sweeps.driver._work", stop)
    with pytest.raises(Planned, match="^4$" if quick else "^100$"):
        run_example(name, monkeypatch, "--out", tmp_path, *quick)


@pytest.mark.parametrize("name", PAPER)
def test_missing_data_ends_in_the_loaders_message(name, tmp_path, monkeypatch):
    def unreachable(url, path):
        raise OSError("no network")

    monkeypatch.setenv("DGL_GT_DATA", str(tmp_path))
    monkeypatch.setattr("dgl_gt_datasets.downloads._download", unreachable)
    assert run_example(name, monkeypatch, "--out", tmp_path, "--quick").startswith("Error: could not download")


@pytest.mark.needs_dgl
def test_a_model_in_a_script_without_a_guard(tmp_path, read_rows):
    source = (EXAMPLES / "own_model.py").read_text()
    (script := tmp_path / "script.py").write_text(source.replace('if __name__ == "__main__":', "if True:"))
    subprocess.run([sys.executable, script, "--quick", "--out", tmp_path], check=True)
    assert {(row["model"], row["status"]) for row in read_rows(tmp_path)} == {
        (model, "done") for model in ("sage", "gcn", "mlp")
    }


def test_a_dry_run_prints_a_summary_and_writes_nothing(tmp_path):
    data = "--dataset synthetic-threads --dataset-option num_graphs=20"
    grid = "--models gcn --no-baseline --seeds 0 --train-fractions 0.1,0.2,0.5,1 --set hidden=8"
    ended = CliRunner().invoke(app, [*f"sweep {data} {grid} --dry-run --out".split(), str(tmp_path / "out")])
    threads = datasets.load("synthetic-threads", num_graphs=20)
    run = zoo.train(threads, "gcn", protocol="paper", epochs=1, hidden=8)
    _, model, _, training, _, summary = ended.output.splitlines()
    assert model.split()[:3] == ["gcn", "4", "0"] and f" to {run.metrics['train_graph']['nodes']:,} nodes" in training
    assert summary.startswith("80 cells from 4 trainings") and not (tmp_path / "out").exists()
