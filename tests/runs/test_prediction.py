import json
import re

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from torch.testing import assert_close
from typer.testing import CliRunner

import dgl_gt_datasets as datasets
import zoo
from dgl_gt.graph import khop, make_graph
from dgl_gt.inference import infer
from zoo.cli import app


@pytest.fixture(scope="module")
def trained(frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    frames[0].write_csv(folder / "nodes.csv")
    frames[1].write_csv(folder / "edges.csv")
    data = "--nodes", folder / "nodes.csv", "--edges", folder / "edges.csv"
    command("train", *data, "--fraction", 0.5, "--set", "context=false", "--out", folder)
    return folder, data


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_tables_to_predictions(trained, frames, tmp_path):
    folder, data = trained
    command("predict", folder, *data, "--out", tmp_path / "p.csv", "--no-escape-formulas")
    command("predict", folder, *data, "--out", tmp_path / "p.parquet", "--embeddings")
    text, table = pl.read_csv(tmp_path / "p.csv", infer_schema=False), pl.read_parquet(tmp_path / "p.parquet")
    assert text["id"].to_list() == table["id"].to_list() == frames[0]["id"].to_list()
    assert text["prediction"].to_list() == table["prediction"].to_list()
    assert sum(frames[2][id] == name for id, name in table.select("id", "prediction").rows()) > 0.9 * 600
    chances = table.select(pl.selectors.starts_with("probability_"))
    assert [chances.columns[i].removeprefix("probability_") for i in chances.to_numpy().argmax(1)] == text[
        "prediction"
    ].to_list()
    assert len(table["embedding"][0]) == 32
    record = json.loads((folder / "metrics.json").read_text())
    assert {row["class"] for row in record["classes"] if row["support"]} == {"Cat", "dog", "=eel"}
    assert json.loads(command("evaluate", folder, *data, "--json"))["score"] == record["test"]


@pytest.mark.parametrize("name", ["sgt-rpearl", "exphormer"])
def test_shuffling_either_table_changes_no_prediction(name, frames):
    nodes, edges, _ = frames
    pipeline = zoo.train(datasets.read_tables(nodes, edges), name, epochs=3).pipeline
    shuffled = [frame.sample(fraction=1, shuffle=True, seed=1) for frame in (nodes, edges)]
    first, second = (zoo.predict(pipeline, pipeline.read_tables(*pair)).table for pair in ((nodes, edges), shuffled))
    assert second["id"].to_list() == shuffled[0]["id"].to_list()
    assert_frame_equal(first.sort("id"), second.sort("id"), check_exact=True)


def test_a_newer_graph_without_labels_gets_notes(trained, frames):
    pipeline = zoo.load(trained[0])
    nodes = pl.concat([frames[0].drop("label"), pl.DataFrame({"id": ["new"], "size": [1.0], "colour": ["blue"]})])
    result = zoo.predict(pipeline, pipeline.read_tables(nodes.select("colour", "size", "id"), frames[1][:20]))
    assert result.table.row(-1)[:2] == ("new", "dog")
    assert any("blue" in note for note in result.notes)
    assert any("mean degree" in note for note in result.notes)


@pytest.mark.parametrize("protocol", ["paper", "full"])
@pytest.mark.parametrize("name", ["digits", "synthetic-threads"])
def test_evaluate_finds_the_runs_test_score(name, protocol, tmp_path):
    data = ("--dataset", name, *(["--dataset-option", "num_graphs=40"] if name != "digits" else []))
    command(
        "train", *data, "--model", "gcn", "--protocol", protocol, "--fraction", 0.5, "--epochs", 3, "--out", tmp_path
    )
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert json.loads(command("evaluate", tmp_path, *data, "--json"))["score"] == record["test"]
    everything = json.loads(command("evaluate", tmp_path, *data, "--part", "all", "--json"))
    assert everything["labelled"] == (1797 if name == "digits" else 40)


def test_a_saved_pipeline_takes_raw_features_and_refits_nothing(digits, tmp_path):
    run = zoo.train(digits, epochs=3, fraction=0.1, out=tmp_path)
    pipeline, part = zoo.load(tmp_path / "model.safetensors"), digits.keep_nodes(torch.arange(100, 300))
    expected = run.pipeline(part.graph, part.features * 3)
    assert_close(pipeline(part.graph, part.features * 3), expected)
    assert_close(pipeline.infer(part.graph, part.features * 3, block_rows=17).outputs, expected, atol=1e-4, rtol=0)
    assert zoo.predict(pipeline, part).table["id"].to_list() == list(range(100, 300))
    with pytest.raises(ValueError, match="trained on 64 features"):
        zoo.predict(pipeline, datasets.load("digits", features=False))


def test_a_model_moves_between_twitch_languages(real_root):
    run = zoo.train(datasets.load("twitch-de", real_root), fraction=0.2, epochs=20)
    result = zoo.evaluate(run.pipeline, datasets.load("twitch-ptbr", real_root))
    assert (result["part"], result["labelled"]) == ("all", 1912)
    assert result["score"] > 0.55


def test_a_small_budget_is_refused_with_the_figure_that_suffices(awkward_graph, monkeypatch):
    model, graph, x = (
        zoo.build("sgt", in_feats=3, out_feats=2, hops=2).eval(),
        awkward_graph(3000),
        torch.randn(3000, 3),
    )
    with pytest.raises(MemoryError, match="keys and values stay whole") as refusal:
        infer(model, graph, x, memory="1MB")
    built, real = [], khop.khop_rows
    with monkeypatch.context() as patch:
        patch.setattr(khop, "khop_rows", lambda *a: built.append((p := real(*a)).num_pairs) or p)
        outputs = infer(model, graph, x, memory=re.search(r"needs ([\d.]+ MB)", str(refusal.value))[1]).outputs
    assert max(built) < 100_000 < 2999**2 < sum(built)
    assert_close(outputs, model(graph, x), atol=1e-4, rtol=0)


def test_a_dense_job_of_hours_is_refused():
    with pytest.raises(ValueError, match=r"about \S+ hours.*Raise max_hours"):
        infer(zoo.build("gt", in_feats=1, out_feats=2), make_graph([], [], 10**7), torch.ones(1, 1).expand(10**7, 1))


def test_list_info_and_doctor():
    assert all(name in command("list") for name in ("sgt-rpearl", "arxiv-year", "paper"))
    assert json.loads(command("info", "--dataset", "DIGITS", "--fraction", 0.1, "--json"))["nodes"] == 180
    assert "ok, within" in command("doctor")


def test_prediction_reads_neither_labels_nor_the_split(frames):
    nodes = frames[0].with_columns(label=pl.col("size") * 100)
    pipeline = zoo.train(datasets.read_tables(nodes, frames[1]), "mlp", epochs=60).pipeline
    later = pipeline.read_tables(nodes.with_columns(label=pl.lit("TBD"), split=pl.lit("new")), frames[1], labels=False)
    assert (zoo.predict(pipeline, later).table["prediction"] - nodes["label"]).abs().mean() < 20


def test_predictions_never_replace_an_input(trained):
    pipeline, nodes = zoo.load(trained[0]), trained[0] / "nodes.csv"
    with pytest.raises(ValueError, match="would change the input"):
        zoo.predict(pipeline, pipeline.read_tables(nodes, trained[0] / "edges.csv"), nodes)


def test_only_predictions_are_replaced_and_formulas_stay_text(trained, tmp_path):
    folder, data = trained
    (out := tmp_path / "accounts.csv").write_text("id,balance\n1,2\n")
    with pytest.raises((ValueError, OSError), match="--overwrite"):
        command("predict", folder, *data, "--out", out)
    assert out.read_text() == "id,balance\n1,2\n"
    command("predict", folder, *data, "--out", out, "--overwrite")
    assert "'=eel" in pl.read_csv(out, infer_schema=False)["prediction"]
    command("predict", folder, *data, "--out", out, "--no-escape-formulas")
    assert "=eel" in pl.read_csv(out, infer_schema=False)["prediction"]
