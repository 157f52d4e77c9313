import dataclasses

import polars as pl
import pytest
import torch

import dgl_gt_datasets as datasets
import zoo
from dgl_gt.graph import make_graph
from dgl_gt.splits import make_split
from zoo.models import presets
from zoo.runs.settings import resolve
from zoo.sweeps.config import read_config
from zoo.sweeps.plan.fingerprints import data_fingerprint
from zoo.sweeps.plan.user_code import UserCode
from zoo.sweeps.report.results import SweepResult


def test_an_option_goes_to_the_models_that_take_it(plan, sphere):
    gcn, sgt = plan(sphere, ["gcn", "sgt"], model_options={"sgt": {"lr": 0.2}}, num_heads=8, lr=0.1).runs
    assert (gcn.settings.protocol, gcn.settings.lr, sgt.settings.lr) == ("paper", 0.1, 0.2)
    assert sgt.options["num_heads"] == 8 and "num_heads" not in gcn.options


def test_a_builders_option_named_like_a_setting_stays_its_own(plan, sphere):
    zoo.register("mine")(lambda in_feats, out_feats, lr=1.0: None)
    mine, gcn = plan(sphere, ["mine", "gcn"], lr=0.1, **{"model.lr": 2.0}).runs
    assert (mine.settings.lr, mine.options["lr"], gcn.settings.lr) == (0.1, 2.0, 0.1)


@pytest.mark.parametrize("preset", presets.preset_names())
def test_every_entry_of_a_preset_can_be_swept_with_the_values_that_train_takes(preset, sphere, plan):
    threads = datasets.load("synthetic-threads", num_graphs=8)
    covered = {(name, model) for e in presets.entries_of(preset) for name in e["datasets"] for model in e["models"]}
    for name in {name for name, _ in covered}:
        data = threads if name == "reddit-binary" else sphere
        data = dataclasses.replace(data, name=name, splits=(make_split(data),))
        for run in plan(data, [model for at, model in covered if at == name], preset).runs:
            assert run.settings == resolve(data, run.model, preset, {"fraction": 1.0})[0]


def test_each_model_reports_its_own_training_graph(sphere):
    grid = {"seeds": [0], "train_fractions": [1], "test_fractions": [1], "protocol": "full", "train_graph": "sample"}
    own = {"gcn": {"train_graph": "whole"}}
    rows = zoo.sweep(sphere, ["gcn"], model_options=own, dry_run=True, **grid).rows
    assert [(row["train_nodes"], row["train_labelled"]) for row in rows] == [(400, 200), (200, 200)]


def test_a_users_model_takes_only_the_presets_samples(plan, sphere):
    zoo.register("mine")(lambda in_feats, out_feats: None)
    (run,) = plan(dataclasses.replace(sphere, name="arxiv-year"), ["mine"], "paper").runs
    assert run.settings == dataclasses.replace(plan(sphere, ["mine"]).runs[0].settings, max_part_nodes=90_000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["gnc"]}, "Did you mean 'gcn'"),
        ({"models": ["gcn:hops=2"]}, "option for gcn 'hops'"),
        ({"models": ["gcn:split=random"]}, "same samples"),
        ({"models": ["gcn:seed=1"]}, "Give seeds"),
        ({"model_options": {"gnc": {"lr": 0.1}}}, "Did you mean 'gcn'"),
        ({"split": "official:all"}, "no published split"),
        ({"split": "kfold:all/1"}, "N of 2 or more"),
        ({"models": []}, "models: .* at least 1 item"),
        ({"num_heads": 8}, "option for gcn, mlp: 'num_heads'"),
        ({"models": ["sgt"], "hidden": 10, "num_heads": 4}, "multiple of num_heads"),
        ({"train_fractions": [10]}, "train_fractions: .* got 10. For 10%"),
        ({"test_fractions": [float("nan")]}, "test_fractions: .* got nan"),
        ({"seeds": [-1]}, "seeds: .* got -1"),
        ({"seeds": [True]}, "seeds: .* got True"),
        ({"seed": 1}, "Give seeds"),
        ({"epochs": "many"}, "epochs must be a whole number"),
        ({"model_options": {"gcn": {"sampler": "random-walk"}}}, "same samples"),
        ({"model_options": {"gcn": {"hops": 2}}}, "option for gcn 'hops'"),
        ({"preset": "paper"}, "nothing for sphere"),
        ({"split": "official"}, "no published split"),
        ({"device": "cuda:99"}, "cuda:99 is missing"),
        ({"margin": -1}, "margin"),
        ({"workers": 0}, "workers"),
        ({"out": None}, "needs a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(sphere, tmp_path, arguments, message):
    good = {"models": ["gcn"], "out": tmp_path / "out", "seeds": [0], "train_fractions": [1], "test_fractions": [1]}
    with pytest.raises(ValueError, match=message):
        zoo.sweep(sphere, **{**good, **arguments})
    assert not (tmp_path / "out").exists()


def test_the_fingerprint_sees_edges_weights_features_and_labels():
    def made(target=2, weight=1.0, feature=0.0, label=0, name="a"):
        graph = make_graph(torch.tensor([0, 1]), torch.tensor([1, target]), 4)
        graph.edata["weight"] = torch.tensor([1.0, weight])
        data = datasets.from_graph(graph, labels=torch.tensor([0, 1, 1, label]), features=torch.full((4, 2), feature))
        assert data.labels.tolist() == [0, 1, 1, label] and data.features.tolist() == [[feature] * 2] * 4
        return data_fingerprint(dataclasses.replace(data, name=name), with_splits=True)

    assert made() == made(name="b")
    assert len({made(), made(target=3), made(weight=2.0), made(feature=1.0), made(label=1)}) == 5


def test_the_fingerprint_sees_a_tables_cells_but_not_its_row_order():
    def made(last, descending=False):
        nodes = pl.DataFrame({"id": [1, 2, 3], "town": ["a", "b", last], "label": ["x", "y", "x"]})
        edges = pl.DataFrame({"source": [1], "target": [2]})
        return data_fingerprint(datasets.read_tables(nodes.sort("id", descending=descending), edges), with_splits=True)

    assert made("c") == made("c", descending=True) != made("d")


def test_published_splits_count_only_for_a_sweep_that_uses_them(plan, sphere):
    first, second = (dataclasses.replace(sphere, splits=(make_split(sphere, seed=seed),)) for seed in (0, 1))
    assert len({plan(data, ["gcn"], split="random").runs[0].key for data in (sphere, first, second)}) == 1
    assert len({plan(data, ["gcn"], split="official").runs[0].key for data in (first, second)}) == 2


def test_in_a_script_only_what_the_model_reaches_counts():
    def fingerprint(width=4, activation="relu", seeds=1):
        script = {"__name__": "__main__"}
        exec(
            f"import argparse\nfrom torch import nn\nargs = argparse.Namespace(width={width})\n"
            f"class Net(nn.Linear):\n    def forward(self, g, x): return super().forward(x).{activation}()\n"
            f"def build(in_feats, out_feats): return Net(in_feats, args.width)\nSEEDS = {seeds}",
            script,
        )
        return UserCode(script["build"]).fingerprint

    assert fingerprint() == fingerprint(seeds=2)
    assert len({fingerprint(), fingerprint(width=5), fingerprint(activation="tanh")}) == 3


def test_a_modules_source_is_in_its_runs_key(sphere, trouble):
    def keys():
        grid = {"seeds": [0], "train_fractions": [1], "test_fractions": [1]}
        return zoo.sweep(sphere, ["trouble"], module=trouble, dry_run=True, **grid).axis("run")

    before = keys()
    trouble.write_text(trouble.read_text().replace("0.2", "0.3"))
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [False, True]


@pytest.mark.parametrize(("metric", "expected"), [("accuracy", 0.5), ("rmse", 0.1)])
def test_the_smallest_fraction_within_the_margin(metric, expected):
    scores = {0.1: (0.60, 0.70), 0.5: (0.77, 0.81), 1.0: (0.80, None)}
    rows = [
        {
            "model": "m",
            "train_fraction": fraction,
            "test_fraction": at,
            "score": score and score * at,
            "train_seconds": 1,
        }
        for fraction, by_seed in scores.items()
        for score in by_seed
        for at in (0.01, 1.0)
    ]
    (enough,) = SweepResult(rows, metric, 0.01, []).enough()
    assert (enough.fraction, enough.largest_fraction, enough.largest_score) == (expected, 1.0, 0.8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models = [", "not valid TOML"),
        ('model = ["gcn"]', "Did you mean 'models'"),
        ("out = 3", "study.toml, out: .* string, got 3"),
        ("[data]\nnodes = 3", r"\[data\] of .*study.toml, nodes: .* got 3"),
        ('[data]\nname = "sphere"', r"key in \[data\]"),
        ("[options]\nseeds = [1]", "seeds is not an option"),
        ("", "name the data"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_config(tmp_path / "study.toml")
