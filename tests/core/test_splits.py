from dataclasses import replace

import numpy as np
import pytest
import torch

from dgl_gt import Split
from dgl_gt.splits import make_split
from dgl_gt_datasets import from_graph

CLASSES = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3, -1], [120, 60, 3, 1, 19]))


def nodes(labels, **options):
    return from_graph(([], []), labels, **options)


def graphs(labels, **options):
    return from_graph([np.array([[0, 1]])] * len(labels), labels, **options)


def parts(split):
    return [split.train.tolist(), split.val.tolist(), split.test.tolist()]


def test_random_split_partitions_all_rows_by_seed_and_count_alone():
    train, val, test = split = parts(make_split(nodes(CLASSES), seed=3))
    assert (len(train), len(val), len(test)) == (101, 50, 52)
    assert sorted(train + val + test) == list(range(203))
    assert parts(make_split(graphs(np.linspace(0, 1, 203)), seed=3)) == split
    assert parts(make_split(nodes(CLASSES), seed=4)) != split


def test_every_row_is_as_likely_to_train():
    data = nodes([0, 1] * 4)
    trained = torch.cat([make_split(data, seed=seed).train for seed in range(400)]).bincount()
    assert (trained - 200).abs().max() < 40


@pytest.mark.parametrize("seed", range(3))
def test_stratified_split_divides_every_class(seed):
    split = parts(make_split(nodes(CLASSES), "stratified", seed))
    counts = [np.bincount(CLASSES[part], minlength=4).tolist() for part in split]
    assert counts == [[60, 30, 1, 1], [30, 15, 1, 0], [30, 15, 1, 0]]
    assert sorted(np.concatenate(split)) == np.flatnonzero(CLASSES >= 0).tolist()


def test_stratified_split_of_targets_and_of_label_columns():
    train = make_split(nodes(np.arange(100) + 0.5), "stratified").train
    assert (train // 20).bincount().tolist() == [10] * 5
    columns = np.zeros((100, 2))
    columns[:60, 0], columns[:4, 1], columns[99] = 1, 1, np.nan
    split = parts(make_split(nodes(columns), "stratified"))
    assert [columns[part].sum(0).tolist() for part in split] == [[30, 2], [15, 1], [15, 1]]


@pytest.mark.parametrize(("suffix", "folds"), [("", 10), ("/3", 3), ("/2", 2)])
@pytest.mark.parametrize("rows", [nodes, graphs])
def test_folds_test_every_labelled_row_once(rows, suffix, folds):
    data, labelled, tested = rows(CLASSES), np.flatnonzero(CLASSES >= 0).tolist(), []
    for fold in range(folds):
        train, val, test = parts(make_split(data, f"kfold:{fold}{suffix}", seed=1))
        assert sorted(train + val + test) == labelled
        assert np.abs(np.bincount(CLASSES[test], minlength=4) - np.array([120, 60, 3, 1]) / folds).max() < 1
        assert len(val) == pytest.approx(len(train + val) / 10, abs=1)
        tested += test
    assert sorted(tested) == labelled


def test_official_splits():
    published = tuple(Split(*torch.arange(3).roll(shift)[:, None]) for shift in range(3))
    data = replace(nodes([0, 1, 0]), splits=published)
    assert make_split(data, "official", seed=4) is published[1]
    assert make_split(data, "official:0", seed=4) is published[0]
    with pytest.raises(ValueError, match="splits 0 to 2, got 'official:3'"):
        make_split(data, "official:3")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (nodes(CLASSES), {"split": "kfold"}, "Choose from: random"),
        (nodes(CLASSES), {"split": "official"}, "no published split"),
        (nodes(CLASSES), {"seed": -1}, "seed must be 0 or more"),
        (graphs([0, 1] * 10), {"split": "kfold:10"}, "K from 0 to N - 1"),
        (nodes([0, 1, 0]), {}, "too small"),
    ],
)
def test_bad_requests(data, options, message):
    with pytest.raises(ValueError, match=message):
        make_split(data, **options)
