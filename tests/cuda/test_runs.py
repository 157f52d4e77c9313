"""Whole models and commands on a GPU, against the same on the CPU. ``DGL_GT_TEST_DEVICE=cpu`` checks these tests."""

import os

import numpy as np
import polars as pl
import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

import zoo
from dgl_gt.data import blocks
from dgl_gt.inference import infer
from zoo.cli import app

DEVICE = os.environ.get("DGL_GT_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA device")


def command(*words):
    ended = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert ended.exit_code == 0, ended.output
    return ended.output


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    labels, (source, target) = rng.integers(3, size=900), rng.integers(900, size=(2, 3000))
    nodes = {"id": range(900), "label": labels, **{f"f{place}": rng.normal(labels, 2) for place in range(20)}}
    pl.DataFrame(nodes).write_parquet(folder / "nodes.parquet")
    pl.DataFrame({"source": source, "target": target, "fee": rng.random(3000)}).write_parquet(folder / "edges.parquet")
    return "--nodes", folder / "nodes.parquet", "--edges", folder / "edges.parquet"


@pytest.mark.parametrize("edge_feats", [0, 3])
@pytest.mark.parametrize("name", zoo.names())
def test_a_model_matches_float64_on_the_host(awkward_graph, name, edge_feats):
    torch.manual_seed(0)
    graph, results = awkward_graph(300), []
    model = zoo.build(name, in_feats=5, out_feats=3, num_layers=2, direction="both", edge_feats=edge_feats).eval()
    inputs = [torch.randn(300, 5), *[torch.randn(graph.num_edges(), 3)] * bool(edge_feats)]
    for device, dtype in (("cpu", torch.float64), (DEVICE, torch.float32)):
        out = model.to(device, dtype)(graph, *(x.to(device, dtype) for x in inputs))
        gradients = torch.autograd.grad(out.square().mean(), list(model.parameters()), materialize_grads=True)
        results.append([x.detach().cpu().float() for x in (out, *gradients)])
    assert_close(*results, atol=2e-3, rtol=2e-3)
    assert_close(infer(model, graph, *inputs, block_rows=64).outputs, results[0][0], atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("how", ["whole", "sample", "streamed", "bf16"])
def test_what_trains_on_the_device_predicts_alike_on_both(data, tmp_path, monkeypatch, how):
    if how == "streamed":
        monkeypatch.setattr(blocks, "_MOST_CELLS", 0)
        monkeypatch.setattr("zoo.runs.fitting._FIT_ROWS", 100)
        monkeypatch.setattr("zoo.runs.protocols.is_cheap", lambda data: False)
    options = {"whole": [], "bf16": ["--precision", "bf16"]}.get(how, ["--fraction", 0.2])
    options += ["--epochs", 30, "--set", "members=1"]
    command("train", *data, *options, "--device", DEVICE, "--out", tmp_path / "run")
    found = []
    for number, device in enumerate((DEVICE, "cpu")):
        command("predict", tmp_path / "run", *data, "--device", device, "--out", out := tmp_path / f"{number}.parquet")
        found.append(pl.read_parquet(out))
    np.testing.assert_allclose(*(each.select("^probability.*$").to_numpy() for each in found), atol=2e-3)
    assert (found[0]["prediction"] == found[0]["label"]).mean() > 0.6
    command("predict", tmp_path / "run", *data, "--device", DEVICE, "--ids", "5,6", "--out", out)
    np.testing.assert_allclose(pl.read_parquet(out)["probability_0"], found[0]["probability_0"][5:7], atol=2e-3)
    assert "accuracy" in command("evaluate", tmp_path / "run", *data, "--device", DEVICE)
    command("explain", tmp_path / "run", *data, "--ids", 5, "--device", DEVICE, "--out", tmp_path / "why.csv")
    assert len(pl.read_csv(tmp_path / "why.csv"))


def test_links(data, tmp_path):
    command("train", *data, "--task", "links", "--epochs", 5, "--device", DEVICE, "--out", tmp_path / "run")
    command("predict", tmp_path / "run", *data, "--top", 2, "--device", DEVICE, "--out", tmp_path / "top.csv")
    assert pl.read_csv(tmp_path / "top.csv")["score"].is_finite().all()


def test_sets_of_graphs_sweeps_and_tuning(tmp_path):
    common = "--dataset", "synthetic-threads", "--epochs", 2, "--device", DEVICE
    grid = "--models", "sgt-rpearl,gps", "--seeds", 0, "--train-fractions", 0.2, "--test-fractions", 0.2
    command("sweep", *common, *grid, "--out", tmp_path / "sweep")
    assert set(pl.read_csv(tmp_path / "sweep" / "results.csv")["status"]) == {"done"}
    command("tune", *common, "--model", "gcn", "--trials", 2, "--out", tmp_path / "tuned")
    assert len(pl.read_csv(tmp_path / "tuned" / "tuning" / "trials.csv")) == 2
