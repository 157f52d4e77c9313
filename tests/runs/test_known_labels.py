"""Known labels as inputs: they help, and they never leak."""

from dataclasses import replace

import polars as pl
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch.testing import assert_close

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import Split
from dgl_gt.data.dataset import only_rows

NODES = 480
SPLIT = Split(*torch.arange(NODES).tensor_split([240, 360]))
QUICK = {"epochs": 10, "num_layers": 2, "members": 1}


def communities(task="multiclass", classes=3, directed=False, nodes=NODES):
    """Groups of eight nodes with one label and edges only among themselves. Nothing else shows the label."""
    generator = torch.Generator().manual_seed(1)
    group = torch.randperm(nodes, generator=generator) // 8
    edges = ((group[:, None] == group) & (torch.rand(nodes, nodes, generator=generator) < 0.8)).nonzero()
    labels = {
        "multiclass": group % classes,
        "multilabel": torch.stack([group % 2, group // 2 % 2], 1).float(),
        "regression": 100 + 10 * group.float().sin(),
    }[task]
    features = torch.randn(nodes, 2, generator=generator)
    return datasets.from_graph(edges, labels, features, task=task, directed=directed)


def changed(labels, rows, task="multiclass"):
    labels = labels.clone()
    labels[rows] = {"multiclass": (labels + 1) % 3, "multilabel": 1 - labels, "regression": labels + 30}[task][rows]
    return labels


@pytest.mark.parametrize(("task", "bound"), [("multiclass", 0.95), ("multilabel", 0.97), ("regression", 2.5)])
@pytest.mark.parametrize("options", [{}, {"fraction": 0.2}], ids=["whole", "sample"])
def test_they_are_learnt_from_and_no_row_reads_its_own(task, bound, options, tmp_path):
    data = communities(task, directed=bool(options))
    run = zoo.train(data, split=SPLIT, out=tmp_path, **QUICK, **options)
    assert run.metrics["test"] < bound if task == "regression" else run.metrics["test"] > bound
    assert zoo.evaluate(tmp_path, data)["score"] == pytest.approx(run.metrics["test"], abs=1e-4)
    pipeline = zoo.load(tmp_path)
    if task == "multiclass":
        pipeline.smoothed.add("labels")
    before = pipeline.infer(data.graph, data.features, labels=data.labels, block_rows=100).outputs
    assert_close(pipeline(data.graph, data.features, labels=data.labels), before, atol=1e-3, rtol=1e-4)
    for row in (0, 7, 400):
        after = pipeline.infer(
            data.graph, data.features, labels=changed(data.labels, row, task), block_rows=100
        ).outputs
        assert torch.equal(after[row], before[row])
        assert (after - before).abs().max() > 0.01


@pytest.mark.parametrize("options", [{}, {"fraction": 0.3}], ids=["whole", "sample"])
def test_validation_and_test_labels_reach_no_weight_and_no_other_score(options):
    data, options = communities(), {**QUICK, **options, "split": SPLIT, "validate_every": 10}
    run = zoo.train(data, **options)
    for part, other in ((SPLIT.val, "test"), (SPLIT.test, "val")):
        relabelled = replace(data, labels=changed(data.labels, part))
        again = zoo.train(relabelled, **options)
        assert_close(again.pipeline.state_dict(), run.pipeline.state_dict(), atol=0, rtol=0)
        assert again.metrics[other] == run.metrics[other]
    assert again.metrics["test"] < 0.1  # its wrong test labels did not vote for each other
    assert zoo.evaluate(run.pipeline, relabelled)["score"] == again.metrics["test"]
    grown = datasets.from_graph(
        data.graph.edges(), [*relabelled.labels.tolist(), -1], F.pad(data.features, (0, 0, 0, 1))
    )
    assert zoo.evaluate(run.pipeline, grown)["score"] < 0.1


def test_without_labels_it_is_the_run_that_never_had_any():
    data = communities()
    with_labels, without = (
        zoo.train(data, split=SPLIT, known_labels=known, **QUICK | {"members": 2}).pipeline for known in (True, False)
    )
    expected = without(data.graph, data.features)
    for labels in (None, only_rows(data.labels, torch.arange(0)), only_rows(data.labels, torch.arange(20))):
        assert torch.equal(with_labels(data.graph, data.features, labels=labels), expected)
    assert len(with_labels.members) == 5


def test_a_checkpoint_holds_nothing_of_any_node(tmp_path):
    shapes = []
    for nodes in (160, 240):
        zoo.train(communities(nodes=nodes), out=tmp_path / str(nodes), **QUICK | {"epochs": 1})
        shapes.append({name: x.shape for name, x in load_file(tmp_path / str(nodes) / "model.safetensors").items()})
    assert shapes[0] == shapes[1]


def test_more_classes_than_the_columns_have_room_for():
    run = zoo.train(communities(classes=60), split=SPLIT, **QUICK)
    assert run.pipeline.known.rank < 60
    assert run.metrics["test"] > 0.9


def test_predict_reads_the_tables_labels_and_marks_their_rows():
    data = communities()
    edges = pl.DataFrame(dict(zip(("source", "target"), (end.numpy() for end in data.graph.edges()), strict=True)))
    kinds = [["cat", "dog", "eel"][label] for label in data.labels]
    nodes = pl.DataFrame({"id": range(NODES), "label": kinds[:300] + [None] * 180})
    pipeline = zoo.train(datasets.read_tables(nodes, edges), **QUICK).pipeline
    later = nodes.with_columns(label=pl.Series(kinds[:300] + ["fox"] + [None] * 179)).reverse()
    found = zoo.predict(pipeline, pipeline.read_tables(later, edges, labels=False))
    assert any("300 known labels" in note for note in found.notes)
    assert found.table["label"].to_list() == later["label"].to_list()
    assert (found.table["prediction"].reverse() == pl.Series(kinds)).mean() > 0.95
    blind = zoo.predict(pipeline, pipeline.read_tables(nodes.drop("label"), edges))
    assert any("No labels" in note for note in blind.notes)
    assert (blind.table["prediction"] == pl.Series(kinds))[300:].mean() < 0.9


def test_labels_of_another_shape_and_the_protocol_paper_are_refused():
    data = communities()
    pipeline = zoo.train(data, **QUICK | {"epochs": 1}).pipeline
    for labels in (data.labels[1:], data.labels + 1, data.labels.float()):
        with pytest.raises(ValueError, match="class numbers below 3"):
            pipeline(data.graph, data.features, labels=labels)
    with pytest.raises(ValueError, match="protocol 'full'"):
        zoo.train(data, protocol="paper", known_labels=True)


def test_the_default_trains_on_the_whole_graph_only_where_that_is_cheap(monkeypatch, capsys):
    data = communities()
    whole = zoo.train(data, progress=True, epochs=1, members=1)
    assert whole.metrics["train_graph"]["nodes"] == NODES
    assert "sgt-hybrid on the whole graph" in capsys.readouterr().err
    monkeypatch.setattr("zoo.runs.defaults._CHEAP", 0)
    monkeypatch.setattr("zoo.runs.defaults._SAMPLE", 30)
    sampled = zoo.train(data, progress=True, split=SPLIT, epochs=20)
    assert sampled.metrics["train_graph"]["labelled"] == 30
    assert "on a sample of" in capsys.readouterr().err
    assert sampled.metrics["test"] > 0.9  # the labels outside the sample are inputs too
    assert zoo.train(data, protocol="paper", epochs=1).metrics["model"]["name"] == "sgt-rpearl"


def test_the_blend_leans_on_own_features_only_where_the_edges_say_nothing(tmp_path):
    x = torch.randn(1200, 4)
    tabular = datasets.from_graph(torch.randint(1200, (2, 6000)), x[:, 0] * x[:, 1] > 0, x)
    run = zoo.train(tabular, out=tmp_path, **QUICK | {"epochs": 30})
    assert run.pipeline.blends["labels"] >= 0.5
    assert zoo.evaluate(tmp_path, tabular)["score"] == run.metrics["test"] > 0.9
    assert zoo.train(communities(), **QUICK).pipeline.blends["labels"] == 0
