"""Labels, tasks and splits."""

import numpy as np
import polars as pl
import pytest

from dgl_gt_datasets import from_graph


@pytest.mark.parametrize(
    ("column", "task", "values", "labels", "note"),
    [
        (["b", None, "a", ""], "binary", ("a", "b"), [1, -1, 0, -1], "Labelled: 2 of 4"),
        (["10", "9", "NA", "007"], "multiclass", ("007", "9", "10"), [2, 1, -1, 0], "'NA' is read as unlabelled"),
        (["e\u0301", "\u00e9", "a"], "binary", ("a", "e\u0301"), [1, 1, 0], "Labelled: 3 of 3"),
        ([True, None, False], "binary", (False, True), [1, -1, 0], "inferred"),
        ([2.0, float("nan"), 10.0], "binary", (2.0, 10.0), [0, -1, 1], "'2', '10'"),
        ([-1, 1], "binary", (-1, 1), [0, 1], "Labelled: 2 of 2"),
        ([-1, 0, 1], "binary", (0, 1), [-1, 0, 1], "'-1' is read as unlabelled"),
        ([-1, 0, 1, 2], "multiclass", (0, 1, 2), [-1, 0, 1, 2], "'-1' is read as unlabelled"),
        (["0.5", "", "-2"], "regression", (), [[0.5], [np.nan], [-2]], "Task: regression"),
    ],
)
def test_tasks_and_classes(read_nodes, fit_all, column, task, values, labels, note):
    data, encoding, notes = fit_all(read_nodes({"label": column}))
    assert (data.task, repr(encoding.class_values)) == (task, repr(values))
    np.testing.assert_array_equal(data.labels, labels)
    assert note in notes


def test_several_label_columns_are_matched_by_name(read_nodes, fit_all):
    columns = {"a": [1, 0, None], "b": ["no", "yes", "yes"], "c": [0.5, 1.0, 2.0]}
    assert read_nodes(columns, label=["a", "c"]).skeleton.task == "regression"
    data, encoding, _ = fit_all(read_nodes(columns, label=["a", "b"]))
    assert (data.task, data.class_names) == ("multilabel", ("a", "b"))
    later = read_nodes(columns, **{**encoding.read_options, "label": ["b", "a"]})
    np.testing.assert_array_equal(later.encode(encoding)[0].labels, [[1, 0], [0, 1], [np.nan, 1]])
    unlabelled = read_nodes({"c": [1.0]}, **encoding.read_options).encode(encoding)[0]
    assert (unlabelled.labels.shape, unlabelled.labelled.any()) == ((1, 2), False)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": ["a", "a"]}, {}, "needs at least two"),
        ({"label": ["", None]}, {}, "is empty"),
        ({"label": [1, 2, 3]}, {"task": "binary"}, "needs exactly two"),
        ({"label": list(range(0, 300, 10))}, {}, "classes or amounts"),
        ({"label": [f"user {n}" for n in range(30)]}, {}, "does not look like classes"),
        ({"label": ["Spam", "spam", "ham"]}, {}, "'Spam', 'spam'., which may be one class"),
        ({"label": ["1.5", "2.5", "about 3"]}, {}, "no finite number in 1 of its rows, such as 'about 3'"),
        ({"label": [0.0, 1.0, float("inf")]}, {}, "no finite number in 1 of its rows, such as 'inf'"),
        ({"label": [0, 1]}, {"task": "clasification"}, "unknown task"),
        ({"label": [0, 1]}, {"metric": "rmse"}, "unknown binary metric"),
        ({"year": [0, 1]}, {"label": "yaer"}, "no column 'yaer'. Did you mean 'year'"),
        ({"year": [0, 1]}, {"ignore": ["yaer"]}, "no column 'yaer'"),
        ({"year": [0, 1]}, {"label": "id"}, "more than one column named 'id'"),
        ({"split": ["train", "holdout"]}, {}, "1 row with an unknown part, such as 'holdout'"),
    ],
)
def test_unclear_labels_are_errors(read_nodes, columns, options, message):
    with pytest.raises(ValueError, match=message):
        read_nodes(columns, **options)


def test_a_stated_task_settles_unclear_labels(read_nodes):
    assert read_nodes({"label": ["A", "a"]}, task="multiclass").skeleton.class_names == ("A", "a")
    assert read_nodes({"label": [3, 5]}, task="regression").skeleton.labels.tolist() == [[3], [5]]


def test_a_later_table_gets_the_training_classes(read_nodes, fit_all):
    _, encoding, _ = fit_all(read_nodes({"y": ["1.0", "2.0", "3.0"], "fold": ["train"] * 3}, label="y", split="fold"))

    def later(columns, **options):
        return read_nodes(columns, **encoding.read_options).encode(encoding, **options)[0]

    data = later({"y": [3, None, 3, -1]})
    assert (data.labels.tolist(), data.num_classes, data.task) == ([2, -1, 2, -1], 3, "multiclass")
    for columns in ({"other": [1]}, {"y": [None]}):
        assert later(columns).labels.tolist() == [-1]
    with pytest.raises(ValueError, match="unknown class in 2 of its rows, such as '4'"):
        later({"y": [4, 1, 5]})
    assert later({"y": [4]}, labels=False).labels.tolist() == [-1]


def test_labels_do_not_reach_the_features_unreported(read_nodes, fit_all):
    y = np.arange(40) % 2
    columns = {"y": y, "Label": y, "copy": pl.Series(["no", "si"]).gather(y), "x": np.arange(40) % 3}
    _, encoding, notes = fit_all(read_nodes(columns, label="y"))
    assert [column.name for column in encoding.columns] == ["copy", "x"]
    assert "'Label' is left out" in notes
    assert "'copy' matches the label" in notes
    assert "'x'" not in notes


def test_split_column(read_nodes):
    (split,) = read_nodes({"Split": ["TEST", "train", None, " Validation", "train"]}).skeleton.splits
    assert [part.tolist() for part in (split.train, split.val, split.test)] == [[1, 4], [3], [0]]


@pytest.mark.parametrize("word", ["unknown", "Unlabeled", "not labelled", "?", "N/A", "NA"])
def test_a_word_that_may_mean_no_label_asks_and_takes_either_answer(read_nodes, fit_all, word):
    column = ["x", word, "y"]
    for read in (lambda **o: read_nodes({"label": column}, **o).skeleton, lambda **o: from_graph([], column, **o)):
        with pytest.raises(ValueError, match=r"a class, or .* no label\?.*--unlabelled.*--as-class"):
            read()
        assert (read(unlabelled=word).labels.tolist(), read(as_class=[word]).labels.tolist()) == ([0, -1, 1], [1, 0, 2])
    for answer, labels in (("unlabelled", [-1, 1]), ("as_class", [0, 2])):
        encoding = fit_all(read_nodes({"label": column}, **{answer: [word]}))[1]
        assert read_nodes({"label": [word, "y"]}, **encoding.read_options).encode(encoding)[0].labels.tolist() == labels


def test_numbers_can_be_named_as_a_class_or_as_no_label(read_nodes):
    assert read_nodes({"label": [-1, 0, 1]}, as_class=[-1]).skeleton.labels.tolist() == [0, 1, 2]
    labels = read_nodes({"label": ["0.5", "-999.0", "unknown"]}, unlabelled=[-999, "unknown"]).skeleton.labels
    np.testing.assert_array_equal(labels[:, 0], [0.5, np.nan, np.nan])


def test_a_column_that_only_one_class_fills_gets_a_note(read_nodes, fit_all):
    y, amount = np.arange(80) % 4 == 0, np.arange(80.0) % 7 + 1
    columns = {
        "refund": np.where(y & (amount > 1), amount, np.nan),
        "reason": [f"code {row % 3}" if fraud else "" for row, fraud in enumerate(y)],
        "paid": np.where(y, np.nan, amount),
        "loss": np.where(y, amount, 0).astype(str),
        "gaps": np.where(amount > 2, amount, np.nan),
        "seldom": np.where(np.arange(80) % 40 == 0, amount, np.nan),
    }
    notes = fit_all(read_nodes({**columns, "label": y}))[1].notes
    assert [note.split("'")[1] for note in notes if "gives the label away" in note] == list(columns)[:4]
