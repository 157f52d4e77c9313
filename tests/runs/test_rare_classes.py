import numpy as np
import pytest
import sklearn.metrics as reference
import torch

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import Split
from dgl_gt.graph import make_graph
from dgl_gt.tasks import task_of
from dgl_gt.tasks.metrics import default_metric


def rare(task="binary", count=4000):
    """About 4% of the rows are positive, with a known chance each."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 2))
    chance = 1 / (1 + np.exp(4.5 - 2 * x))
    labels = rng.random(x.shape) < chance
    labels = labels.astype(int) if task == "multilabel" else labels[:, 0].astype(int)
    return datasets.from_graph(make_graph([], [], count), labels, x, task=task), chance


@pytest.mark.parametrize(
    ("counts", "metric"),
    [
        ([50, 30], "accuracy"),
        ([98, 2], "roc-auc"),
        ([2, 98], "roc-auc"),
        ([40, 30, 20], "accuracy"),
        ([50, 45, 5], "macro-f1"),
    ],
)
def test_the_default_metric_sees_a_rare_class(counts, metric):
    labels = torch.arange(-1, len(counts)).repeat_interleave(torch.tensor([1, *counts]))
    assert default_metric("binary" if len(counts) == 2 else "multiclass", labels) == metric


def test_every_metric_stands_beside_the_majoritys():
    data, _ = rare()
    run = zoo.train(data, "mlp", epochs=30, class_weights=True, known_labels=False)
    table = zoo.predict(run.pipeline, data).table[run.protocol.split.test.numpy()]
    true, predicted = data.labels[run.protocol.split.test].numpy(), table["prediction"].cast(int).to_numpy()
    for name, answers, chances in (("scores", predicted, table["probability_1"]), ("majority", 0 * true, 0 * true)):
        assert run.metrics[name] == pytest.approx(
            {
                "accuracy": reference.accuracy_score(true, answers),
                "balanced-accuracy": reference.balanced_accuracy_score(true, answers),
                "macro-f1": reference.f1_score(true, answers, average="macro"),
                "roc-auc": reference.roc_auc_score(true, chances),
                "average-precision": reference.average_precision_score(true, chances),
            },
            abs=1e-4,
        )
    assert run.metrics["test"] == run.metrics["scores"]["roc-auc"]


@pytest.mark.parametrize("task", ["binary", "multilabel"])
def test_class_weights_find_the_rare_class_and_stay_calibrated(task, tmp_path):
    data, chance = rare(task)
    zoo.train(data, "mlp", class_weights=True, context=False, out=tmp_path)
    table = zoo.predict(tmp_path, data).table
    predicted, given = ("prediction", "probability_1") if task == "binary" else ("prediction_0", "probability_0")
    assert table[given].mean() == pytest.approx(chance[:, 0].mean(), rel=0.2)
    assert np.abs(table[given].to_numpy() - chance[:, 0]).mean() < 0.02
    assert reference.recall_score(data.labels.reshape(4000, -1)[:, 0], table[predicted].cast(int)) > 0.7


def test_a_class_missing_from_a_part_is_named():
    data = datasets.from_graph(make_graph([], [], 40), ["a", "b"] * 19 + ["early", "late"])
    split = Split([*range(20), 38], [*range(20, 30), 39], range(30, 38))
    notes = zoo.train(data, "mlp", split=split, epochs=1).metrics["notes"]
    assert [note.partition(".")[0] for note in notes] == [
        "The training sample has no row of class 'late'",
        "The validation part has no row of class 'early'",
    ]


def test_all_parts_rank_the_same_class():
    """The first class is rare in the whole, but not in its first rows."""
    data = datasets.from_graph([[0, 1]], [0, 1] * 10 + [1] * 80, num_nodes=100, metric="average-precision")
    outputs = torch.randn(20, 2)
    expected = reference.average_precision_score(1 - data.labels[:20], -outputs.diff()[:, 0])
    assert task_of(data.take(torch.arange(20))).score(outputs) == pytest.approx(expected)
