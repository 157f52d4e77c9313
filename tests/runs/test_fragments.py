"""Fingerprints of graphs, the linear model on them, and its blend with the networks."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch.testing import assert_close

import dgl_gt_datasets as datasets
import zoo
from dgl_gt.features.fragments import BUCKETS, fingerprints
from dgl_gt.features.sparse import SparseRows
from dgl_gt.graph import make_graph
from dgl_gt.training.linear import penalty_path
from zoo.runs.checkpoint import from_bytes, to_bytes

QUICK = {"epochs": 2, "members": 1, "num_layers": 1, "hidden": 16, "split": "random"}


def random_graph(seed, count=6):
    rng = np.random.default_rng(seed)
    edges = np.unique(np.sort(rng.integers(count, size=(count, 2))), axis=0)
    return edges, rng.random((count, 2)) < 0.2, rng.random((len(edges), 1)) < 0.2


def dense_rows(graphs):
    sizes = np.array([len(flags) for _, flags, _ in graphs])
    edges = np.concatenate([each[0] + start for each, start in zip(graphs, sizes.cumsum() - sizes, strict=True)])
    flags = (torch.from_numpy(np.concatenate([each[part] for each in graphs])) for part in (1, 2))
    rows = fingerprints(make_graph(*edges.T, int(sizes.sum()), sizes=sizes), *flags, 0.5)
    out = torch.zeros(len(graphs), BUCKETS)
    return out.index_put((torch.repeat_interleave(rows.indptr.diff()), rows.indices), rows.values, accumulate=True)


def counted(edges, flags, kinds):
    """The flags and the subtrees of each radius, as nested tuples."""
    bonds = {(a, b, tuple(kind)) for (u, v), kind in zip(edges, kinds, strict=True) for a, b in ((u, v), (v, u))}
    trees = [tuple(row) for row in flags]
    levels = [Counter(flags.nonzero()[1]), Counter(trees)]
    for _ in range(3):
        trees = [(own, *sorted((k, trees[u]) for u, v, k in bonds if v == node)) for node, own in enumerate(trees)]
        levels.append(Counter(trees))
    return levels


def test_the_product_of_two_rows_counts_the_fragments_that_they_share():
    graphs, shares = [random_graph(seed) for seed in range(8)], (0.1, 1, 0.5, 0.25, 0.125)
    levels = [counted(*each) for each in graphs]
    shared = np.array(
        [[sum(s * (x & y).total() for s, x, y in zip(shares, a, b, strict=True)) for a in levels] for b in levels]
    )
    rows = dense_rows(graphs).numpy()
    np.testing.assert_allclose(rows @ rows.T, shared / np.outer(*[shared.diagonal() ** 0.5] * 2), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_row_depends_on_neither_numbering_nor_storage_nor_the_batch(seed):
    edges, flags, kinds = graph = random_graph(seed, 12)
    order = np.random.default_rng(seed).permutation(12)
    renumbered = order.argsort()[edges], flags[order], kinds
    both_ways = np.concatenate([edges, edges[:, ::-1]]), flags, np.concatenate([kinds, kinds])
    rows = dense_rows([random_graph(0, 0), renumbered, both_ways])
    assert not rows[0].any()
    assert_close(rows[1:], dense_rows([graph]).expand(2, -1))


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_the_path_starts_with_the_penalised_optimum(task):
    x = torch.randn(60, 5) * (torch.rand(60, 5) < 0.5)
    y = x.sum(1) + torch.randn(60) + 1
    labels = y.numpy() if task == "regression" else (y > 0).long().numpy()
    data, matrix = datasets.from_graph(np.array([[0, 1]]), labels, x), x.to_sparse_coo()
    rows = SparseRows(
        torch.searchsorted(matrix.indices()[0], torch.arange(61)), 2 * matrix.indices()[1], matrix.values()
    )
    weight, bias = next(penalty_path(rows, 10, data))
    found = rows.times(weight) + bias
    if task == "regression":
        np.testing.assert_allclose(found[:, 0], Ridge(alpha=1).fit(x, labels).predict(x), atol=2e-3)
    else:  # two outputs of opposite weights halve the penalty on their difference
        expected = LogisticRegression(tol=1e-8).fit(x.double(), labels).decision_function(x.double())
        np.testing.assert_allclose(found.diff()[:, 0], expected, atol=5e-3)


@pytest.fixture(scope="module")
def table():
    rng, parts = np.random.default_rng(0), ["C", "CC", "N", "O", "S", "C(=O)", "C(C)", "C(F)"]
    smiles = pl.Series(["C" + "".join(rng.choice(parts, 7)) + "C" for _ in range(300)])
    value = smiles.str.count_matches("C(=O)", literal=True) + 0.01 * rng.random(300)
    return pl.DataFrame({"smiles": smiles, "value": 100 + 10 * value, "kind": value > 1}).unique("smiles", keep="first")


@pytest.mark.parametrize(("label", "options"), [("value", {}), ("kind", {}), ("kind", {"class_weights": True})])
def test_the_blend_finds_what_untrained_networks_miss_and_is_saved(table, label, options):
    read = datasets.read_molecules(table.select("smiles", label), label=label)
    run, plain = (zoo.train(read, **QUICK, lr=1e-5, blend=blend, **options) for blend in (True, False))
    assert run.pipeline.blends == {"graph": 1.0}
    assert plain.pipeline.fragments is None
    assert run.metrics["test"] < 0.4 * plain.metrics["test"] if label == "value" else run.metrics["test"] > 0.95
    data, loaded = run.data, from_bytes(to_bytes(run.pipeline))
    assert loaded.report(data.take(run.protocol.split.val))["score"] == pytest.approx(run.metrics["val"], rel=1e-4)
    parts = {}
    for share in (0.0, 0.25, 1.0):
        loaded.blends["graph"] = share
        parts[share] = loaded(data.graph, data.features, data.edge_features)
    assert_close(parts[0.0], plain.pipeline(data.graph, data.features, data.edge_features))
    assert_close(parts[0.25], 0.75 * parts[0.0] + 0.25 * parts[1.0])


def test_test_labels_do_not_reach_the_blend(table):
    data = datasets.read_molecules(table.select("smiles", "value"), label="value").skeleton
    first = zoo.train(data, **QUICK)
    changed = replace(data, labels=data.labels.index_fill(0, first.protocol.split.test, 0))
    assert_close(zoo.train(changed, **QUICK).pipeline.fragments.weight, first.pipeline.fragments.weight)
