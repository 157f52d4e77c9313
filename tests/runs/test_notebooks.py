"""What a user meets in a notebook: short descriptions, curves, progress, loaders and annotated predictions."""

import builtins
import json
import re
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest
import torch
from sklearn.metrics import f1_score
from typer.testing import CliRunner

import dgl_gt
import dgl_gt_datasets as datasets
import zoo
from dgl_gt import dgl
from zoo.cli import app
from zoo.runs.progress import progress_bar


@pytest.fixture(scope="module")
def run(frames):
    return zoo.train(datasets.read_tables(*frames[:2]), "mlp", epochs=6, validate_every=2)


def test_descriptions_are_short(run, digits, frames):
    tables = datasets.read_tables(*frames[:2])
    for thing, fact in (
        (run, f"{run.metrics['test']:.4f} test"),
        (digits, "1,797 nodes"),
        (tables, "300 of 600 nodes"),
    ):
        assert fact in repr(thing)
        assert len(repr(thing)) < 240


def test_the_curve_is_what_the_callback_saw_and_is_drawn(digits, tmp_path):
    calls = []
    run = zoo.train(digits, "mlp", epochs=5, validate_every=2, out=tmp_path, callback=lambda h: calls.append(h.epoch))
    curve = json.loads((tmp_path / "metrics.json").read_text())["validations"]
    assert calls == [1, 2, 3, 4, 5]
    assert max(point["score"] for point in curve) == run.metrics["val"]
    losses, scores = (figure := run.plot()).axes
    assert scores.lines[0].get_xydata().tolist() == [
        [e, point["score"]] for e, point in zip((2, 4, 5), curve, strict=True)
    ]
    assert losses.lines[0].get_ydata().tolist() == run.metrics["losses"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_both_regression_losses_have_one_unit(digits):
    data = datasets.from_graph(digits.graph, 1000 * digits.features[:, 20], digits.features, task="regression")
    result = zoo.train(data, "mlp", epochs=2).metrics
    assert result["validations"][0]["loss"] == pytest.approx(result["losses"][1], rel=0.5)


def test_progress_in_jupyter_is_plain_text(monkeypatch, capsys):
    monkeypatch.setattr(builtins, "get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with progress_bar("training", 4, show=True) as update:
        update(3, "loss 0.5")
    assert re.search(r"3/4.*loss 0.5", capsys.readouterr().err)


def test_evaluate_takes_a_metric(digits, tmp_path):
    run = zoo.train(digits, "mlp", epochs=2, known_labels=False, out=tmp_path)
    printed = CliRunner().invoke(
        app, ["evaluate", str(tmp_path), "--dataset", "digits", "--metric", "macro-f1", "--json"]
    )
    test = zoo.predict(tmp_path, digits).table.filter(split="test")
    assert test["id"].to_list() == run.protocol.split.test.tolist()
    assert json.loads(printed.stdout)["score"] == pytest.approx(
        f1_score(test["label"], test["prediction"], average="macro")
    )
    with pytest.raises(ValueError, match="unknown multiclass metric 'rmse'"):
        zoo.evaluate(tmp_path, digits, metric="rmse")


def test_predictions_carry_the_split_and_the_label(run, frames):
    nodes, ids = frames[0].reverse(), datasets.read_tables(*frames[:2]).ids
    parts = {ids[row]: name for name, rows in vars(run.protocol.split).items() for row in rows.tolist()}
    table = zoo.predict(run.pipeline, run.pipeline.read_tables(nodes, frames[1], labels=False)).table
    assert table["split"].to_list() == [parts.get(id) for id in nodes["id"]]
    assert table["label"].to_list() == nodes["label"].to_list()

    grown = pl.concat([nodes, nodes[:1].with_columns(id=pl.lit("new"))]).drop("label")
    table = zoo.predict(run.pipeline, run.pipeline.read_tables(grown, frames[1])).table
    assert table["split"].to_list() == [
        "train/val" if parts.get(id) in ("train", "val") else None for id in grown["id"]
    ]
    assert "label" not in table.columns


def test_a_graph_carries_the_labels_that_any_of_its_nodes_gives():
    sizes = [None if i % 2 else 1.5 * i for i in range(24)]
    nodes = pl.DataFrame(
        {"id": range(24), "set": [f"g{i // 2}" for i in range(24)], "size": sizes, "cost": sizes}
    ).reverse()
    edges = pl.DataFrame({"source": range(0, 24, 2), "target": range(1, 24, 2)})
    tables = datasets.read_tables(nodes, edges, graph_id="set", label=["size", "cost"], task="regression")
    table = zoo.predict(zoo.train(tables, "mlp", epochs=1, split="random").pipeline, tables).table
    assert table.select("id", "label_size", "label_cost").rows() == [
        (f"g{g}", 3.0 * g, 3.0 * g) for g in range(11, -1, -1)
    ]


@pytest.mark.needs_dgl
def test_a_set_of_graphs_works_in_dgls_loader():
    graphs = [dgl.rand_graph(3 + i, 2 * i) for i in range(7)]
    features = [torch.randn(graph.num_nodes(), 2) for graph in graphs]
    data = datasets.from_graph(graphs, torch.arange(7) % 2, features)
    assert len(data) == len(list(data)) == 7
    assert torch.equal(data[-1][0].ndata["feat"], features[-1])
    batch, labels = list(dgl.dataloading.GraphDataLoader(data, batch_size=4))[1]
    assert labels.tolist() == [0, 1, 0]
    assert torch.equal(batch.ndata["feat"], torch.cat(features[4:]))
    assert torch.equal(torch.stack(batch.edges()), torch.stack(dgl.batch(graphs[4:]).edges()))


def test_the_version_and_a_models_options():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert zoo.__version__ == dgl_gt.__version__ == project["version"]
    assert "hops" in zoo.options("sgt")
