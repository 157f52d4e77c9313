import dataclasses
import json
import math
import shutil
from typing import Literal

import polars as pl
import pytest
from typer.testing import CliRunner

import dgl_gt_datasets as datasets
import zoo
from dgl_gt.splits import make_split
from zoo.cli import app
from zoo.models.builders import BUILT_IN
from zoo.sweeps.plan.runs import check_options, planned
from zoo.sweeps.tuning.history import proposals
from zoo.sweeps.tuning.jobs import run_trial
from zoo.sweeps.tuning.space import default_space, extremes, own_space
from zoo.sweeps.tuning.store import read_trials

FIXED = {"epochs": 12, "hidden": 8, "validate_every": 1}


def course(out):
    return [{name: trial[name] for name in ("values", "status", "val", "curve")} for trial in read_trials(out)]


@pytest.fixture(scope="module")
def data(sphere):
    return dataclasses.replace(sphere, splits=(make_split(sphere),))


@pytest.fixture(scope="module")
def searched(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("search")
    return out, zoo.tune(data, "gcn", trials=9, out=out, **FIXED)


@pytest.fixture
def copy(searched, tmp_path):
    return shutil.copytree(searched[0], tmp_path / "copy")


def test_it_begins_with_the_defaults_and_leaves_the_best_run_as_train_does(data, searched, tmp_path):
    (out, run), trials = searched, read_trials(searched[0])
    assert len(trials) == 9 and trials[0]["val"] == zoo.train(data, "gcn", **FIXED).metrics["val"]
    best = max((trial for trial in trials if trial["status"] == "done"), key=lambda trial: trial["val"])
    trained = zoo.train(data, "gcn", out=tmp_path, **FIXED, **best["values"])
    written, expected = (json.loads((folder / "metrics.json").read_text()) for folder in (out, tmp_path))
    assert written == run.metrics and written.pop("tuning") == {"trial": best["trial"], "values": best["values"]}
    assert written.keys() == expected.keys()
    assert all(written[name] == expected[name] for name in expected if not name.endswith("seconds"))
    assert zoo.evaluate(out, data)["score"] == trained.metrics["test"]
    assert pl.read_csv(out / "tuning" / "trials.csv")["val"].to_list() == [trial["val"] for trial in trials]
    assert {file.suffix for file in out.rglob("*.*")} == {".json", ".csv", ".safetensors", ""}  # "" is the lock's


def test_other_test_labels_and_a_restart_change_no_trial(data, searched, tmp_path):
    labels, test = data.labels.clone(), data.splits[0].test
    labels[test] = (labels[test] + 1) % data.num_classes
    for trials in (4, 9):
        run = zoo.tune(dataclasses.replace(data, labels=labels), "gcn", trials=trials, out=tmp_path, **FIXED)
    assert course(tmp_path) == course(searched[0])
    assert run.metrics["losses"] == searched[1].metrics["losses"] and run.metrics["test"] != searched[1].metrics["test"]


def test_a_spent_budget_runs_and_replaces_nothing(data, searched, copy, monkeypatch):
    monkeypatch.setattr("loky.ProcessPoolExecutor", None)
    for budget in ({"trials": 9}, {"minutes": 1e-4}):
        assert zoo.tune(data, "gcn", out=copy, **budget, **FIXED).metrics == searched[1].metrics
    assert not list(copy.glob("replaced-*"))


def test_trials_that_cannot_be_compared_are_never_mixed(data, copy):
    with pytest.raises(ValueError, match="holds a search with the model gcn"):
        zoo.tune(data, "mlp", trials=10, out=copy, **FIXED)
    with pytest.raises(ValueError, match="holds a search with other data"):
        zoo.tune(dataclasses.replace(data, features=-data.features), "gcn", trials=10, out=copy, **FIXED)
    state = json.loads((file := copy / "tuning" / "search.json").read_text()) | {"library": "another"}
    file.write_text(json.dumps(state))
    zoo.tune(data, "gcn", trials=9, out=copy, **FIXED)
    file.write_text(json.dumps(state | {"rehearsal": [number + 0.01 for number in state["rehearsal"]]}))
    with pytest.raises(ValueError, match="trained this model otherwise"):
        zoo.tune(data, "gcn", trials=9, out=copy, **FIXED)


@pytest.mark.parametrize(
    ("metric", "others", "seconds", "ending"),
    [
        ("accuracy", [0.0, 2.0, 2.0], math.inf, ("pruned", 6)),
        ("accuracy", [0.0, 0.0, 2.0], math.inf, (None, 12)),
        ("accuracy", [2.0, 2.0], math.inf, (None, 12)),
        ("rmse", [0.0, 0.0, 9.0], math.inf, ("pruned", 6)),
        ("rmse", [0.0, 9.0, 9.0], math.inf, (None, 12)),
        ("accuracy", [], 0, ("out-of-time", 1)),
    ],
)
def test_a_trial_stops_behind_the_median_or_at_the_deadline(sphere, metric, others, seconds, ending):
    if metric == "rmse":
        labels = sphere.labels[:, None].float()
        sphere = dataclasses.replace(sphere, task="regression", metric=metric, labels=labels, num_classes=1)
    done = {"values": {}, "status": "done", "epochs": 12}
    trials = [{**done, "val": val, "curve": [(epoch, val) for epoch in range(1, 13)]} for val in others]
    figures = run_trial(planned(sphere, "mlp", FIXED, {}), trials, seconds, sphere)
    assert (figures.get("status"), figures["epochs"]) == ending


@pytest.mark.parametrize("maximize", [True, False])
def test_the_sampler_moves_towards_better_scores(maximize):
    space, trials = own_space({"x": "0.0..1.0"}), []
    for number in range(30):
        values = next(proposals(trials, space, maximize, number))
        trials.append({"values": values, "status": "done", "val": values["x"], "curve": []})
    late = sorted(trial["val"] for trial in trials[-11:])[5]
    assert late > 0.75 if maximize else late < 0.25


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_value_of_a_models_space_builds(model):
    threads = datasets.load("synthetic-threads", num_graphs=4)
    space = default_space(threads, planned(threads, model, {}, {}))
    assert {"lr", "weight_decay", "batch_size", "dropout", "hidden", "num_layers", "readout"} <= space.keys()
    for name, distribution in space.items():
        for value in extremes(distribution):
            check_options(planned(threads, model, {name: value}, {}))


def test_the_space_of_a_users_model_follows_its_options(sphere):
    @zoo.register("mine")
    def mine(in_feats, out_feats, gate: Literal["a", "b"] = "a", skip=True, gate_hidden=6, edge_hidden=6, by=2.0): ...

    space = default_space(sphere, planned(sphere, "mine", {}, {}))
    assert {name: extremes(each) for name, each in space.items() if name not in ("lr", "weight_decay")} == {
        "input_dropout": [0.0, 0.6],
        "gate": ["a", "b"],
        "skip": [False, True],
        "gate_hidden": [3, 6, 12],
    }


def test_the_command_tries_each_value_of_a_small_space_once_and_outlives_a_failure(trouble, tmp_path):
    data = "--dataset sphere --dataset-option num_nodes=400 --model trouble --epochs 2 --set nodes=400"
    search = "--search how=raise,die,none-of-these --trials 20 --workers 2"
    arguments = [*f"tune {data} {search} --module".split(), str(trouble), "--out", str(tmp_path / "out")]
    ended = CliRunner().invoke(app, arguments, catch_exceptions=False)
    statuses = sorted((trial["values"]["how"], trial["status"]) for trial in read_trials(tmp_path / "out"))
    assert statuses == [("", "done"), ("die", "out-of-memory"), ("none-of-these", "done"), ("raise", "failed")]
    assert "Saved trial 0" in ended.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trials": None}, "needs a budget"),
        ({"trials": 0}, "trials: .* greater than 0"),
        ({"minutes": math.nan}, "minutes: "),
        ({"hiden": 3}, "Did you mean 'hidden'"),
        ({"split": "official"}, "no published split"),
        ({"space": {}}, "nothing to search"),
        ({"space": {"hiden": [3]}}, "Did you mean 'hidden'"),
        ({"space": {"hidden": "8.5..16"}}, "hidden must be a whole number"),
        ({"space": {"hidden": [8, 0]}}, "hidden must be .* at least 1"),
        ({"space": {"lr": "0.0..0.1:log"}}, "the space of lr"),
        ({"space": {"lr": 0.1}}, "the space of lr"),
        ({"space": {"lr": [0.1]}, "lr": 0.2}, "both set and searched"),
        ({"space": {"seed": [1, 2]}}, "decides what is validated on"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(sphere, tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        zoo.tune(sphere, "gcn", **{"trials": 2, "out": tmp_path / "out", **arguments})
    assert not (tmp_path / "out").exists()
