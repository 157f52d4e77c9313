import json
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import sklearn.metrics
import torch
from torch.testing import assert_close

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import Split, dgl
from dgl_gt._runtime.dgl_import import without_version_check
from dgl_gt.data.dataset import only_rows
from dgl_gt.features.context import Context
from dgl_gt.features.scaling import moments
from dgl_gt.graph import make_graph
from dgl_gt.sampling import choose_sampler, sample
from dgl_gt.splits import make_split
from dgl_gt.tasks import metrics
from dgl_gt.training import Schedule, Validation, fit
from zoo.models import presets, registry
from zoo.runs import checkpoint
from zoo.runs.protocols import Protocol
from zoo.runs.settings import Settings, resolve
from zoo.runs.training import train_resolved


def same_weights(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.state_dict().values(), b.state_dict().values(), strict=True))


@pytest.mark.parametrize("name", zoo.names())
def test_paper_protocol_sees_nothing_of_the_test_part(name, digits):
    data = digits.keep_nodes(torch.arange(400))
    split = make_split(data)
    features, labels = data.features.clone(), data.labels.clone()
    features[split.test], labels[split.test] = 100 * torch.randn(len(split.test), 64), 0
    first, second = (
        zoo.train(each, name, protocol="paper", split=split, fraction=0.5, epochs=3)
        for each in (data, replace(data, features=features, labels=labels))
    )
    assert same_weights(first.pipeline, second.pipeline)
    assert first.metrics["test"] != second.metrics["test"]


@pytest.mark.parametrize("train_graph", ["sample", "whole"])
def test_full_protocol_reads_no_test_label_and_learns(train_graph, digits):
    split = make_split(digits)
    blind = replace(digits, labels=digits.labels.index_fill(0, split.test, 0))
    first, second = (
        zoo.train(d, "sgt-rpearl", split=split, fraction=0.2, epochs=30, train_graph=train_graph)
        for d in (digits, blind)
    )
    assert same_weights(first.pipeline, second.pipeline)
    assert first.metrics["train_graph"]["labelled"] == 180
    assert first.metrics["train_graph"]["nodes"] == (180 if train_graph == "sample" else 1797)
    right = (
        first.pipeline(digits.graph, digits.features, labels=only_rows(digits.labels, split.train)).argmax(1)
        == digits.labels
    )
    assert first.metrics["test"] == pytest.approx(right[split.test].double().mean().item())
    assert first.metrics["val"] == pytest.approx(right[split.val].double().mean().item())
    assert first.metrics["test"] > 0.85


def test_samples_are_nested_and_parts_are_capped(digits):
    chosen = [Protocol(digits, Settings(fraction=f, max_part_nodes=400)).sample().nodes.tolist() for f in (0.1, 0.5, 1)]
    assert [len(nodes) for nodes in chosen] == [40, 200, 400]
    assert set(chosen[0]) < set(chosen[1]) < set(chosen[2]) < set(make_split(digits).train.tolist())


@pytest.mark.parametrize("level", ["node", "graph"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
def test_every_task_learns_with_missing_labels(level, task):
    count = 400
    signal = torch.randn(count, 2)
    labels = {
        "binary": (signal[:, 0] > 0).long(),
        "multiclass": torch.bucketize(signal[:, 0].contiguous(), torch.tensor([-0.5, 0.5])),
        "multilabel": (signal > 0).float(),
        "regression": 5000 + 100 * signal,
    }[task]
    labels[::5] = math.nan if labels.is_floating_point() else -1
    graph = make_graph(*torch.randint(count, (2, 300)), count)
    if level == "graph":
        graph, signal = dgl.batch([make_graph([0], [1], 2)] * count), signal.repeat_interleave(2, 0)
    data = datasets.from_graph(graph, labels, 50 + 20 * signal, task=task)
    result = zoo.train(data, "sgt", epochs=60 if level == "node" else 12, class_weights=task != "regression").metrics
    assert result["test"] < 50 if task == "regression" else result["test"] > 0.8


def test_best_weights_are_kept_and_patience_stops(digits):
    model, scores, seen = zoo.build("mlp", in_feats=64, out_feats=10), iter([0.1, 0.7, 0.3, math.nan, 0.6, 0.9]), []

    def validate():
        seen.append(model.head.weight.detach().clone())
        return Validation(next(scores), 1.0)

    history = fit(model, digits, validate, Schedule(epochs=50, patience=3))
    assert (history.epoch, history.best_epoch, history.best.score) == (5, 2, 0.7)
    assert torch.equal(model.head.weight, seen[1])
    assert not torch.equal(seen[1], seen[-1])


def test_a_non_finite_loss_stops_with_a_message(digits):
    with pytest.raises(FloatingPointError, match=r"not finite in epoch \d+.*Lower lr"):
        zoo.train(digits, "mlp", lr=1e30, epochs=40)


def test_an_interrupted_run_keeps_its_best_weights(digits, tmp_path):
    scores = []

    def interrupt(history):
        scores.append(history.best and history.best.score)
        if history.epoch == 17:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_resolved(digits, "gcn", *resolve(digits, "gcn", None, {"epochs": 50}), out=tmp_path, callback=interrupt)
    record, val = json.loads((tmp_path / "metrics.json").read_text()), make_split(digits).val
    pipeline, known = zoo.load(tmp_path), only_rows(digits.labels, make_split(digits).train)
    right = pipeline(digits.graph, digits.features, labels=known).argmax(1) == digits.labels
    with pytest.raises(ValueError, match="interrupted"):
        pipeline(digits.graph, digits.features)
    assert record["status"] == "interrupted"
    assert record["val"] == scores[-1] == pytest.approx(right[val].double().mean().item())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 10}, "For 10% of the nodes, pass 0.1"),
        ({"hiden": 3}, "Did you mean 'hidden'"),
        ({"epochs": "many"}, "epochs must be a whole number"),
        ({"protocol": "papr"}, "protocol must be 'paper' or 'full', got 'papr'"),
        ({"precision": "fp16"}, "'float32' or 'bf16'"),
        ({"num_nodes": 0}, "num_nodes must be greater than 0"),
        ({"seed": -1}, "seed must be greater than or equal to 0"),
        ({"protocol": "paper", "context": True}, "forbids"),
        ({"device": "cuda:99"}, "is missing"),
        ({"readout": "sum"}, "takes no readout"),
        ({"preset": "paper"}, "nothing for digits"),
    ],
)
def test_mistakes(options, message, digits):
    with pytest.raises(ValueError, match=message):
        zoo.train(digits, **options)


def test_rpearl_starts_at_full_scale_where_it_alone_tells_graphs_apart(digits):
    def gain(data, **options):
        options = resolve(data, "sgt-rpearl", None, options)[1]
        return zoo.config(zoo.build("sgt-rpearl", in_feats=1, out_feats=2, **options))["pe_gain"]

    threads = datasets.load("synthetic-threads", num_graphs=4)
    featured = replace(threads, features=torch.randn(len(threads.features), 2))
    assert gain(threads, protocol="paper") == gain(threads, context=False) == 1
    assert gain(threads) == gain(featured, protocol="paper") == gain(digits, protocol="paper") == 0.1
    assert gain(threads, protocol="paper", pe_gain=0.3) == 0.3


def test_no_default_depends_on_the_name(digits):
    assert resolve(digits, "sgt", None, {}) == resolve(replace(digits, name="arxiv-year"), "sgt", None, {})


@pytest.mark.parametrize("preset", presets.preset_names())
def test_every_preset_entry_builds(preset, digits):
    threads = datasets.load("synthetic-threads", num_graphs=4)
    for entry in presets.entries_of(preset):
        for name in entry["datasets"]:
            assert name in datasets.names()
            for model in entry["models"]:
                options = resolve(replace(threads if "reddit" in name else digits, name=name), model, preset, {})[1]
                assert zoo.config(zoo.build(model, in_feats=2, out_feats=2, **options)).items() >= options.items()


def test_context_is_the_mean_along_each_path_pattern(awkward_graph, dense_adjacency):
    graph, x = awkward_graph(), torch.randn(40, 3)
    matrix = dense_adjacency(graph, loops=False).float()
    degrees = torch.stack([matrix.sum(1), matrix.sum(0)], 1)
    into, out = (m / m.sum(1, keepdim=True).clamp(min=1) for m in (matrix, matrix.T))
    signals = torch.cat([degrees.log1p(), degrees == 0], 1)
    paths = [torch.eye(40), into, into @ into, out @ into, out, into @ out, out @ out]
    context = Context(3, directed=True, hops=2, feature_hops=1)
    a = matrix / (degrees[:, :1] * degrees[:, 1]).sqrt().clamp(min=1)
    walks = [(path.sum(1, keepdim=True) + 0.01).log() for path in (a, a @ a, a.T @ a, a.T, a @ a.T, a.T @ a.T)]
    expected = torch.cat([*(path @ signals for path in paths), *walks, into @ x, out @ x], 1)
    _, columns, groups = zip(*context(graph, x), strict=True)
    assert_close(torch.cat(groups, 1)[:, torch.cat(columns).argsort()], expected)
    assert context.width == expected.shape[1]


def test_context_compresses_wide_features_to_their_principal_components():
    x = torch.randn(500, 2) @ torch.randn(2, 40) + 0.001 * torch.randn(500, 40)
    context = Context(40, directed=False, components=2)
    context.fit(x)
    assert_close(x @ context.basis @ context.basis.T, x, atol=0.01, rtol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # ogb imports PyG, if it is installed
def test_scores_match_ogbs_evaluators_and_scikit_learn():
    with without_version_check():
        from ogb.graphproppred import Evaluator
    for name, task, metric in [
        ("tox21", "multilabel", "roc-auc"),
        ("muv", "multilabel", "average-precision"),
        ("esol", "regression", "rmse"),
    ]:
        evaluator = Evaluator(f"ogbg-mol{name}")
        outputs, labels = torch.randn(60, evaluator.num_tasks), torch.randint(2, (60, evaluator.num_tasks)).float()
        labels[torch.rand_like(labels) < 0.2] = math.nan
        labels[:, 1:2] = 0
        (expected,) = evaluator.eval({"y_true": labels, "y_pred": outputs}).values()
        assert metrics.score(task, metric, outputs, labels) == pytest.approx(expected)
    outputs, labels = torch.randn(80, 3), torch.randint(-1, 3, (80,))
    known = labels >= 0
    expected = sklearn.metrics.precision_recall_fscore_support(labels[known], outputs.argmax(1)[known], average=None)
    figures = [
        [row[key] for row in metrics.per_class(outputs, labels, ())] for key in ("precision", "recall", "f1", "support")
    ]
    np.testing.assert_allclose(figures, expected)
    for metric, figure in (("balanced-accuracy", expected[1]), ("macro-f1", expected[2])):
        absent = torch.cat([outputs, outputs[:, :1] - 1], 1)  # a class that no row has does not count
        assert metrics.score("multiclass", metric, absent, labels) == pytest.approx(figure.mean())
    auc = sklearn.metrics.roc_auc_score(labels[known] % 2, (outputs[:, 1] - outputs[:, 0])[known])
    assert metrics.score("binary", "roc-auc", outputs[:, :2], torch.where(known, labels % 2, -1)) == pytest.approx(auc)


def test_only_a_finished_run_replaces_a_finished_one(digits, tmp_path, monkeypatch):
    zoo.train(digits, "mlp", epochs=2, out=tmp_path)
    before = (tmp_path / "model.safetensors").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(zoo.Run, "finish", lambda *_: 1 / 0)
        zoo.train(digits, "gcn", epochs=2, out=tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == before
    assert zoo.config(zoo.load(tmp_path / "unfinished"))["name"] == "gcn"
    zoo.train(digits, "tagcn", epochs=2, out=tmp_path)
    assert zoo.config(zoo.load(tmp_path))["name"] == "tagcn"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metrics.json", "model.safetensors", "replaced-1"]
    assert str(tmp_path / "replaced-2") in zoo.train(digits, "gcn", epochs=2, out=tmp_path).metrics["notes"][-1]
    assert (tmp_path / "replaced-1" / "model.safetensors").read_bytes() == before
    assert json.loads((tmp_path / "replaced-2" / "metrics.json").read_text())["model"]["name"] == "tagcn"


@pytest.mark.parametrize(
    ("benchmark", "protocol", "with_own", "without"),
    [
        (False, "full", "official", "stratified"),
        (False, "paper", "official", "random"),
        (True, "full", "official", "random"),
        (True, "paper", "random", "random"),
    ],
)
def test_the_default_split(benchmark, protocol, with_own, without, digits):
    own = Split(*torch.arange(1797).tensor_split([100, 300]))
    for splits, name in (((own,), with_own), ((), without)):
        data = replace(digits, splits=splits, benchmark=benchmark)
        assert resolve(data, "mlp", None, {"protocol": protocol})[0].split == name


def test_a_graphs_masks_decide_the_split_and_it_is_printed(capsys):
    graph, index = make_graph(*torch.randint(100, (2, 300)), 100), torch.arange(100)
    graph.ndata.update(train_mask=index < 40, val_mask=(index >= 40) & (index < 75), test_mask=index >= 75)
    run = zoo.train(datasets.from_graph(graph, index % 2), "mlp", epochs=1, progress=True)
    assert run.protocol.sample().nodes.tolist() == list(range(40))
    assert run.metrics["split"] == {"name": "official", "train": 40, "val": 35, "test": 25}
    assert "'official': 40 training, 35 validation and 25 test" in capsys.readouterr().err


def test_a_builders_option_named_like_a_setting_is_its_own(digits, monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))

    @zoo.register("own")
    def own(in_feats, out_feats, epochs: str = "two", context: int = 7, device=None, dropout=0.0, seed=0):
        return zoo.build("mlp", in_feats=in_feats, out_feats=out_feats)

    expected = {"epochs": "two", "context": 9, "device": None, "dropout": 0.2, "seed": 4}
    run = zoo.train(digits, "own", epochs=1, device="cpu", seed=4, **{"model.context": 9})
    assert zoo.config(run.pipeline).items() >= expected.items()


def test_columns_of_unlabelled_nodes_reach_the_model():
    risky, count = np.random.default_rng(0).random(200) < 0.5, 200
    buyers = pl.DataFrame({"id": range(count), "label": risky})
    shops = pl.DataFrame({"id": range(count, 2 * count), "trade": np.where(risky, "casino", "baker")})
    edges = pl.DataFrame({"source": buyers["id"], "target": shops["id"]})
    tables = datasets.read_tables(pl.concat([buyers, shops], how="diagonal"), edges, undirected=True)
    assert zoo.train(tables, epochs=30).metrics["test"] == 1


def test_the_preset_best_gives_all_models_one_sample(digits):
    for name in {name for entry in presets.entries_of("best") for name in entry["datasets"]}:
        chosen = [resolve(replace(digits, name=name), model, "best", {})[0] for model in zoo.names()]
        assert len({(each.protocol, each.split, each.sampler, each.train_graph) for each in chosen}) == 1


def test_a_split_with_only_a_training_part(digits):
    nothing = torch.arange(0)
    result = zoo.train(digits, "mlp", split=Split(torch.arange(500), nothing, nothing), epochs=20).metrics
    assert (result["train_graph"]["labelled"], result["test"], len(result["notes"])) == (400, None, 2)
    assert result["val"] > 0.8


def test_auto_sampler_walks_only_where_neighbours_differ(digits):
    shuffled = replace(digits, labels=digits.labels[torch.randperm(1797)])
    assert (choose_sampler(digits), choose_sampler(shuffled)) == ("stratified", "stratified-walk")
    walked, plain = (sample(shuffled, fraction=0.1, sampler=name) for name in ("auto", "stratified"))
    assert torch.equal(walked.labels.bincount(), plain.labels.bincount())
    assert walked.graph.num_edges() > 2 * plain.graph.num_edges()


def test_unlabelled_neighbours_join_a_sample_of_few_labels(digits):
    data = replace(digits, labels=digits.labels.masked_fill(torch.arange(1797) % 20 > 0, -1))
    protocol = Protocol(data, Settings(split="stratified"))
    labelled, (source, target) = protocol.sample().nodes, data.graph.edges()
    around = {node for node in source[torch.isin(target, labelled)].tolist() if node % 20}
    assert set(protocol.training(protocol.sample()).nodes.tolist()) == around | set(labelled.tolist())


def test_masks_are_a_split_and_labels_beyond_float32_are_refused():
    assert Split(np.array([True, False, True]), np.array([1]), []).train.tolist() == [0, 2]
    with pytest.raises(ValueError, match="Subtract a constant"):
        datasets.from_graph(make_graph([], [], 3), 1.7e9 + np.array([0.5, 8, 16]))


def test_moments_skip_missing_values_and_survive_huge_ones():
    values = np.array([[1e300, 0.1, np.nan, 2], [-1e300, 0.1, np.nan, np.inf], [0, 0.1, np.nan, 4]])
    mean, std = moments(values)
    np.testing.assert_allclose(mean, [0, 0.1, 0, 3])
    np.testing.assert_allclose(std, [1e300 * (2 / 3) ** 0.5, 0, 0, 1], atol=0)


def test_a_run_is_finished_later_from_its_bytes(frames, tmp_path):
    tables = datasets.read_tables(*frames[:2])
    options = {"epochs": 3, "max_hours": math.inf}
    untested = train_resolved(tables, "gcn", *resolve(tables.skeleton, "gcn", None, options), test=False)
    assert (untested.metrics["status"], untested.metrics["test"]) == ("unfinished", None)
    zoo.Run.restore(tables, checkpoint.to_bytes(untested.pipeline), untested.metrics).finish(tmp_path)
    record, direct = json.loads((tmp_path / "metrics.json").read_text()), zoo.train(tables, "gcn", **options)
    assert same_weights(zoo.load(tmp_path), direct.pipeline)
    assert all(record[name] == value for name, value in direct.metrics.items() if not name.endswith("seconds"))
