"""Fitting and applying the encoding."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

from dgl_gt_datasets.tables import TableEncoding, features

COLOURS = ["blue", "green", "red"]


@given(seed=st.integers(0, 1000), block=st.sampled_from([3, 16, 1000]), form=st.sampled_from(["csv", "parquet"]))
def test_features_match_scikit_learn_fitted_on_training_rows(read_nodes, tmp_path_factory, seed, block, form):
    rng = np.random.default_rng(seed)
    x, vectors = rng.normal(1e6, 3, (30, 1)), rng.normal(size=(30, 3))
    x[[2, 25]] = np.nan
    colours = np.concatenate([rng.choice(["red", "blue", "NA"], 29), ["unseen"]])[:, None]
    embedding = vectors.tolist() if form == "parquet" else [str(vector) for vector in vectors.tolist()]
    frame = pl.DataFrame({"id": range(30), "x": x[:, 0], "colour": colours[:, 0], "vector": embedding})
    path = tmp_path_factory.mktemp("table") / f"nodes.{form}"
    getattr(frame[rng.permutation(30)], f"write_{form}")(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "BLOCK_ROWS", block)
        tables = read_nodes(path)
        encoding = tables.fit(torch.arange(20))
        restored = TableEncoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False)))
        data, notes = tables.encode(restored)
    expected = np.hstack(
        [
            np.nan_to_num(StandardScaler().fit(x[:20]).transform(x)),
            np.isnan(x),
            OneHotEncoder(handle_unknown="ignore").fit(colours[:20]).transform(colours).toarray(),
            StandardScaler().fit(vectors[:20]).transform(vectors),
        ]
    )
    np.testing.assert_allclose(data.features, expected, atol=1e-5)
    assert (restored, encoding.width, data.features.dtype) == (encoding, expected.shape[1], torch.float32)
    assert f"{np.isin(colours, colours[:20], invert=True).sum()} cell" in notes[0]


@pytest.mark.parametrize(
    ("column", "amounts"),
    [
        ([True, False, False], [1, 0, 0]),
        (["TRUE", "no", "False"], [1, 0, 0]),
        ([date(2024, 1, 1), date(2024, 1, 2), date(2024, 1, 31)], [1, 2, 31]),
        (["2024-01-01T14:00:00+02:00", "2024-01-02 00:00", "2024-01-31"], [1.5, 2, 31]),
        (["Jan 1, 2024", "02.01.2024", "31 January 2024"], [1, 2, 31]),
        ([1e300, -1e300, 0.0], [1, -1, 0]),
        (pl.Series(["1.5", "2", "4"]).cast(pl.Decimal(5, 2)), [1.5, 2, 4]),
        (pl.Series([[1], [2], [4]], dtype=pl.Array(pl.Int8, 1)), [1, 2, 4]),
    ],
)
def test_kinds_of_amount(read_nodes, fit_all, column, amounts):
    np.testing.assert_allclose(fit_all(read_nodes({"x": column}))[0].features[:, 0], scale(amounts), atol=1e-6)


def test_missing_lists_and_elements(read_nodes, fit_all):
    data, _, _ = fit_all(read_nodes({"v": [[1.0, 5.0], None, [3.0, None], []]}))
    assert data.features.tolist() == [[-1, 0, 0], [0, 0, 1], [1, 0, 0], [0, 0, 1]]


def test_codes_and_answers_are_categories(read_nodes, fit_all):
    columns = {"zip": ["02134", "10001", "10001"], "answer": ["yes", "no", "maybe"], "shop": [5, 7, 5]}
    _, encoding, _ = fit_all(read_nodes(columns, categorical=["shop"]))
    assert [c.categories for c in encoding.columns] == [("02134", "10001"), ("maybe", "no", "yes"), ("5", "7")]


def test_no_column_blows_up_the_width_or_vanishes_unreported(read_nodes, fit_all):
    rows = range(1000)
    columns = {
        "essay": [f"text number {row}" for row in rows],
        "town": ["capital" if row < 200 else f"town {row % 400}" for row in rows],
        "same": [0.1] * 1000,
        "void": [None] * 1000,
        "tags": [["a"]] * 1000,
        "record": [{"a": 1}] * 1000,
        "serial": rows,
    }
    data, encoding, notes = fit_all(read_nodes(columns))
    assert encoding.width == 64 + 1 + 1
    assert data.features[:, :65].sum(1).eq(1).all()
    assert data.features[:, 64].sum() == 800 - 2 * 63
    assert all(f"Column {name!r}" in notes for name in columns)
    assert fit_all(read_nodes(columns, features=False))[0].features.tolist() == [[1.0]] * 1000


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (lambda row: f"The {COLOURS[row % 3].title()} fox, no. {row + 100}!", ("blue", "green", "red")),
        (lambda row: f"{COLOURS[row % 3]}; tag {row % 5}|size {row % 7}", ("blue", "green", "red", "size 0")),
        (lambda row: [COLOURS[row % 3], COLOURS[row % 3]], ("blue", "green", "red")),
    ],
)
def test_words_and_tags_are_a_bag_that_is_sparse_if_huge(read_nodes, monkeypatch, cell, words):
    tables = read_nodes({"n": np.arange(105) % 2, "text": [*map(cell, range(104)), None]})
    encoding = tables.fit(torch.arange(105))
    dense = tables.encode(encoding)[0].features
    assert encoding.columns[1].categories[:4] == words and encoding.feature_columns[:2] == ["n", "text"]
    assert dense[:, 1:4].tolist() == [*np.eye(3)[np.arange(104) % 3].tolist(), [0, 0, 0]]
    monkeypatch.setattr("dgl_gt_datasets.tables.tables.is_better_sparse", lambda *sizes: True)
    sparse = tables.encode(encoding)[0].features
    assert sparse.is_sparse and torch.equal(sparse.to_dense(), dense)


def test_a_wide_list_of_mostly_zeros_keeps_them(read_nodes, fit_all):
    matrix = np.eye(20, 200) * np.tile([1, 7], 10)[:, None]
    np.testing.assert_allclose(fit_all(read_nodes({"words": matrix.tolist()}))[0].features, matrix / 5, rtol=1e-6)


def test_a_later_table_is_matched_by_name(read_nodes, fit_all):
    _, encoding, _ = fit_all(read_nodes({"Net Size": [1, 3], "kind": ["a", "b"]}))
    later = {"extra": [1, 2, 3], "kind": ["B", "c", "d"], "net_size": ["2.5", "n/a", "1e300"]}
    data, notes = read_nodes(later, **encoding.read_options).encode(encoding)
    assert data.features.tolist() == [[0.5, 0, 1], [0, 0, 0], [1000, 0, 0]]
    for part in ("2 cells with a category unseen in training, such as 'c' for id 1", "with no value", "1 cell clipped"):
        assert part in "".join(notes)
    with pytest.raises(ValueError, match="lacks 1 column that the model was trained on: 'kind'"):
        read_nodes({"Net Size": [1]}, **encoding.read_options).encode(encoding)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, np.inf, 2.0, 3.0, -np.inf], "2 cells with an infinite value, such as inf for id 1"),
        ([[1.0], [2.0], [np.inf]], r"1 cell with an infinite value, such as \[inf\] for id 2"),
        (["1", "2", "12 kg", "3", "#REF!"], "2 cells with no number in it, such as '12 kg' for id 2"),
        ([[1, 2], [3], [4, 5]], r"1 cell with no list of 2 numbers in it, such as \[3\] for id 1"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "1 cell with no date in it"),
    ],
)
def test_bad_cells_are_counted_over_all_blocks(read_nodes, fit_all, monkeypatch, column, message):
    monkeypatch.setattr(features, "BLOCK_ROWS", 2)
    with pytest.raises(ValueError, match=message):
        fit_all(read_nodes({"x": column}))


def test_a_large_fit_draws_from_training_rows_only(read_nodes, monkeypatch):
    monkeypatch.setattr(features, "FIT_ROWS", 10)
    encoding = read_nodes({"x": np.arange(100.0) ** 3}).fit(torch.arange(20))
    assert encoding.columns[0].mean[0] < 20**3
    assert "10 of the 20 training rows" in encoding.notes[0]


def test_bad_arguments(read_nodes):
    for nodes in ([], [2], [-1], [True, False]):
        with pytest.raises(ValueError, match="node indices"):
            read_nodes({"x": [1, 2]}).fit(torch.tensor(nodes))
    with pytest.raises(ValueError, match="format 3"):
        TableEncoding.from_json({"format": 3})
    with pytest.raises(ValueError, match="damaged"):
        TableEncoding.from_json({"format": 1})
