import dataclasses
import json
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from typer.testing import CliRunner

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import Split
from dgl_gt.splits import make_split
from zoo.cli import app
from zoo.sweeps.report.reading import read_results

GRID = {"train_fractions": [0.3, 1], "test_fractions": [0.5, 1], "seeds": [0, 1], "epochs": 4, "hidden": 8}


@pytest.fixture(scope="module")
def finished(sphere, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return out, zoo.sweep(sphere, ["gcn"], out=out, **GRID)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def test_every_cell_is_what_train_gives(sphere, finished, read_rows):
    rows = read_rows(finished[0])
    assert Counter(row["model"] for row in rows) == {"gcn": 8, "mlp": 8}
    for row in rows:
        options = {"seed": int(row["seed"]), "fraction": float(row["train_fraction"]), "epochs": 4, "hidden": 8}
        run = zoo.train(sphere, row["model"], protocol="paper", **options)
        scored = run.score(float(row["test_fraction"]))
        assert (float(row["score"]), float(row["val"]), row["status"]) == (scored["score"], run.metrics["val"], "done")
        for name in ("nodes", "edges", "mean_degree", "isolated_share"):
            assert float(row[f"train_{name}"]) == run.metrics["train_graph"][name]
            assert float(row[f"test_{name}"]) == scored["graph"][name]


def test_majority_class_is_counted_on_the_training_part(sphere, finished):
    split = make_split(sphere, "random", 0)
    commonest = np.bincount(sphere.labels[split.train].numpy()).argmax()
    row = next(r for r in finished[1].rows if (r["seed"], r["train_fraction"], r["test_fraction"]) == (0, 1, 1))
    assert row["majority_score"] == pytest.approx((sphere.labels[split.test].numpy() == commonest).mean())


def test_folder_holds_the_config_and_loadable_models(finished):
    out, result = finished
    config = json.loads((out / "sweep.json").read_text())
    assert (config["format_version"], config["protocol"], config["seeds"]) == (2, "paper", [0, 1])
    assert config["models"]["gcn"]["options"]["hidden"] == 8 and "torch" in config["versions"]
    assert zoo.config(zoo.load(out / "runs" / f"{result.rows[0]['run']}.safetensors"))["name"] == "gcn"
    assert (out / "report.html").read_text().count('src="data:image/png;base64,') == 3
    assert len(list((out / "figures").glob("*.png"))) == 3


def test_a_finished_sweep_starts_no_worker(sphere, finished, copy, monkeypatch):
    monkeypatch.setattr("loky.ProcessPoolExecutor", None)
    (litter := copy / "runs" / ".partial-0-a.json").touch()
    assert zoo.sweep(sphere, ["gcn"], out=copy, **GRID).rows == finished[1].rows
    assert not litter.exists()


def test_additions_reuse_what_is_sound(sphere, finished, copy):
    cut, garbled, *sound = finished[1].axis("run")
    (copy / "runs" / f"{cut}.safetensors").write_bytes(b"cut short")
    (copy / "runs" / f"{garbled}.json").write_text("{")
    grid = {**GRID, "test_fractions": [0.2, 0.5, 1], "seeds": [0, 1, 2]}
    rows = zoo.sweep(sphere, ["gcn"], out=copy, workers=2, **grid).rows
    assert len(rows) == 36 and {row["status"] for row in rows} == {"done"}
    after = {(row["run"], row["test_fraction"]): row for row in rows}
    for row in finished[1].rows:
        assert after[row["run"], row["test_fraction"]]["score"] == row["score"]
        assert (after[row["run"], 0.2]["train_seconds"] == row["train_seconds"]) == (row["run"] in sound)


def test_a_changed_config_meets_no_old_result(sphere, finished, copy):
    changed = zoo.sweep(sphere, ["gcn"], out=copy, dry_run=True, model_options={"gcn": {"lr": 0.0123}}, **GRID)
    assert {(row["model"], row["status"]) for row in changed.rows} == {("gcn", "pending"), ("mlp", "done")}


def test_a_foreign_or_newer_folder_is_left_alone(sphere, copy):
    (copy / "sweep.json").write_text('{"format_version": 3}')
    with pytest.raises(ValueError, match="format version 3"):
        zoo.sweep(sphere, ["gcn"], out=copy, **GRID)
    (copy / "sweep.json").unlink()
    with pytest.raises(FileExistsError, match="no sweep wrote"):
        zoo.sweep(sphere, ["gcn"], out=copy, **GRID)


def test_parquet_tables_under_the_full_protocol_need_no_file(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    nodes = pl.DataFrame({"id": range(200), "x": x, "kind": rng.choice(["a", "b"], 200), "label": 3 * x + 0.1})
    nodes.write_parquet(tmp_path / "nodes.parquet")
    edges = pl.DataFrame({"source": rng.integers(200, size=600), "target": rng.integers(200, size=600)})
    tables = datasets.read_tables(tmp_path / "nodes.parquet", edges)
    run = zoo.train(tables, "mlp", fraction=0.5, epochs=3, hidden=8)
    held = tables.in_memory()
    (tmp_path / "nodes.parquet").unlink()
    grid = {"train_fractions": [0.5], "test_fractions": [0.5, 1], "seeds": [0], "epochs": 3, "hidden": 8}
    half, whole = zoo.sweep(held, ["mlp"], out=tmp_path / "out", protocol="full", **grid).rows
    assert (half["score"], whole["score"]) == pytest.approx((run.score(0.5)["score"], run.metrics["test"]))
    labels, split = tables.skeleton.labels.numpy(), run.protocol.split
    errors = labels[split.test] - labels[run.protocol.sample().rows].mean()
    assert (whole["metric"], whole["test_nodes"]) == ("rmse", 200)
    assert whole["majority_score"] == pytest.approx(np.sqrt((errors**2).mean()))


def test_variants_over_folds_give_what_train_gives_with_mean_and_deviation(sphere, tmp_path):
    grid = {"train_fractions": [1], "test_fractions": [1], "seeds": [0], "epochs": 3, "split": "kfold:all/3"}
    own = {"gcn": {"model": "gcn", "hidden": 8}, "deep": {"model": "gcn", "num_layers": 3}}
    expected = {"gcn": {}, "gcn:lr=0.05:hidden=4": {"lr": 0.05, "hidden": 4}, "deep": {"num_layers": 3}}
    expected["gcn:num_layers=3"] = expected["deep"]
    result = zoo.sweep(sphere, list(expected), model_options=own, baseline=False, out=tmp_path, **grid)
    assert len(result.rows) == 12 and len(list(tmp_path.glob("runs/*.json"))) == 9
    assert sum(row["test_nodes"] for row in result.rows[:3]) == 400
    for row, (name, options) in zip(result.summary(), expected.items(), strict=True):
        options = {"protocol": "paper", "epochs": 3, "hidden": 8, **options}
        scores = [zoo.train(sphere, "gcn", split=f"kfold:{k}/3", **options).metrics["test"] for k in range(3)]
        assert (row["model"], row["runs"]) == (name, 3)
        assert (row["mean"], row["std"]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
        assert f"{row['mean']:.4f} ± {row['std']:.4f}" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_all_published_splits_are_swept(sphere):
    splits = tuple(Split(torch.arange(size), torch.arange(200, 300), torch.arange(300, 400)) for size in (50, 70))
    grid = {"train_fractions": [1], "test_fractions": [1], "seeds": [0], "split": "official:all", "dry_run": True}
    rows = zoo.sweep(dataclasses.replace(sphere, splits=splits), ["mlp"], **grid).rows
    assert [(row["split"], row["train_nodes"]) for row in rows] == [("official:0", 50), ("official:1", 70)]


def test_the_figures_are_drawn_again_from_the_table_alone(finished, tmp_path):
    out, result = finished
    table = shutil.copy(out / "results.csv", tmp_path)
    assert read_results(table).rows == result.rows
    pl.read_csv(table).cast({pl.Int64: pl.Float64}).write_csv(saved_again := tmp_path / "floats.csv")
    assert read_results(table, saved_again).rows == result.rows
    ended = CliRunner().invoke(app, ["figures", str(table), "--out", str(tmp_path / "new")], catch_exceptions=False)
    assert str(result.curve("gcn")[1.0]) in ended.output
    for figure in out.glob("figures/*.png"):
        assert (tmp_path / "new" / figure.name).read_bytes() == figure.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("train_fraction", "size", "no column 'train_fraction'"),
        (",0.3,", ",x,", "cannot read"),
        (",0.3,", ",,", "row 1 of .* has no train_fraction"),
        (",0.3,", ",inf,", "row 1 of .* has no train_fraction"),
        ("accuracy", "rmse", "one metric"),
    ],
)
def test_a_damaged_table_is_named(copy, old, new, message):
    (copy / "results.csv").write_text((copy / "results.csv").read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        read_results(copy)
