"""Label columns, sparse features and the parts of the optimiser, against dense arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfTransformer
from torch.testing import assert_close

import dgl_gt_datasets as datasets
import zoo
from dgl_gt.features import similarity
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.sparse import SparseColumns
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.sampling import with_neighbors
from dgl_gt.training.averaging import WeightAverage
from dgl_gt.training.hidden_labels import hidden_sets
from dgl_gt.training.optimizers import AdamW, orthogonalized


def test_votes_are_the_means_of_the_visible_labels(awkward_graph, dense_adjacency):
    graph, labels, visible = awkward_graph(), torch.randint(3, (40,)), torch.rand(40) < 0.6
    known = KnownLabels(3, 3, directed=True, ridges=False, in_feats=0)
    votes = known(structure_of(graph), [], labels, visible)[:, -21:].unflatten(1, (7, 3))
    codes = F.one_hot(labels).double()
    codes = (codes - codes[visible].mean(0)) * visible[:, None]
    along, against = (F.normalize(m, p=1) for m in (dense_adjacency(graph, False), dense_adjacency(graph, False).T))
    for index, path in ((0, along), (1, against), (3, against @ along)):
        expected = (path @ codes / (path @ visible.double())[:, None]).nan_to_num()
        assert_close(votes[:, index].double(), expected, atol=1e-3, rtol=0)


def test_ridge_converges_to_the_closed_form():
    x, known = torch.randn(30, 4).double(), torch.arange(30) < 20
    targets, gram = torch.randn(30, 2).double() * known[:, None], x @ x.T
    expected = gram[20:, :20] @ torch.linalg.solve(gram[:20, :20] + 2 * torch.eye(20), targets[:20])
    found = similarity.ridge(lambda v: gram @ v, targets, known[:, None].double(), 2.0)
    assert_close(found, F.pad(expected, (0, 0, 20, 0)), atol=1e-5, rtol=0)


def test_sparse_features_keep_their_values_and_filled_columns_stay_dense():
    words = (torch.rand(200, 150) < 0.03).float()
    x = torch.cat([words * 1000, torch.randn(200, 1)], 1)
    columns = SparseColumns.fitted(x, torch.arange(200))
    rows, dense = columns(x)
    assert_close(rows.times(torch.eye(151)), F.pad(words, (0, 1)))
    assert torch.equal(dense[:, 0], x[:, -1])
    assert dense[:, 1:].square().sum() > 0.9 * torch.linalg.svdvals(words)[:16].square().sum()
    assert_close(rows.take(torch.tensor([5, 2])).times(torch.eye(151))[:, :150], words[[5, 2]])
    dropped = rows.times(torch.eye(151), 0.75)[:, :150]
    assert_close(dropped, 4 * words * (dropped > 0))
    assert dropped.sum() / words.sum() == pytest.approx(1, abs=0.2)
    weighted, v = torch.tensor(TfidfTransformer().fit_transform(words).toarray()).float(), torch.randn(200, 2)
    weighted -= weighted.mean(0)
    assert_close(similarity.shared_features(dense, rows)(v), weighted @ weighted.T @ v, atol=1e-4, rtol=0)


def test_a_run_learns_from_sparse_features_and_is_saved(tmp_path):
    labels = torch.arange(300) % 3
    words = (torch.rand(300, 300) < 0.01 + 0.06 * (torch.arange(300) % 3 == labels[:, None])).float()
    data = datasets.from_graph(torch.randint(300, (2, 300)), labels, words)
    run = zoo.train(data, "mlp", known_labels=False, epochs=40, out=tmp_path)
    assert run.pipeline.sparse is not None
    assert run.metrics["test"] > 0.8
    assert zoo.evaluate(tmp_path, data)["score"] == run.metrics["test"]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), unique=True, max_size=60), st.integers(1, 4))
def test_rows_keep_as_many_edges_as_the_fanout_allows(edges, fanout):
    graph = make_graph([u for u, _ in edges], [v for _, v in edges], 10)
    data, rows = datasets.from_graph(graph, [0, 1] * 5, directed=True), torch.tensor([2, 7])
    part, nodes = with_neighbors(data, rows, fanout, np.random.default_rng(0))
    kept = {tuple(pair) for pair in nodes[torch.stack(part.edges(), 1)].tolist()}
    assert kept <= {(u, v) for u, v in edges if {u, v} & {2, 7}}
    assert len(kept) <= 4 * fanout
    for row in (2, 7):
        for end in (0, 1):
            assert sum(edge[end] == row for edge in kept) >= min(fanout, sum(edge[end] == row for edge in edges))


@given(st.integers(1, 30))
def test_each_round_of_hidden_sets_covers_the_rows(count):
    sets = hidden_sets(torch.arange(count) * 2, 8, np.random.default_rng(0))
    assert len(sets) == 8
    assert torch.cat(sets[: min(4, count)]).sort().values.tolist() == list(range(0, 2 * count, 2))


def test_orthogonalized_keeps_the_singular_vectors_and_levels_the_values():
    u, values, v = torch.linalg.svd(torch.randn(3, 8, 8))
    found = u.mT @ orthogonalized(u @ torch.diag_embed(values + 0.3) @ v) @ v.mT
    assert_close(found, torch.eye(8).expand(3, 8, 8), atol=0.35, rtol=0)
    assert_close(found, torch.diag_embed(found.diagonal(dim1=1, dim2=2)), atol=1e-3, rtol=0)


def test_the_average_weighs_a_step_by_a_rising_factorial():
    average = WeightAverage([weight := torch.zeros(())])
    for step in range(1, 21):
        weight.fill_(step)
        average.update()
    counts = [t * (t + 1) * (t + 2) * (t + 3) for t in range(1, 21)]
    with average.in_place():
        assert float(weight) == pytest.approx(np.average(range(1, 21), weights=counts))
    assert weight == 20


def test_only_heavy_tails_get_normal_scores_of_their_ranks():
    normal = torch.randn(4000, 3)
    x = torch.stack([normal[:, 0], (2 * normal[:, 1]).exp(), (normal[:, 2] > 2).float()], 1)
    ranks = Ranks.fitted(x)
    assert ranks.columns.tolist() == [1]
    assert_close(ranks(x)[:, 0].clamp(-2, 2), normal[:, 1].clamp(-2, 2), atol=0.15, rtol=0)
    assert Ranks.fitted(normal) is None


def test_a_sparse_tensor_trains_as_its_dense_form_does():
    labels = torch.arange(200) % 2
    words = (torch.rand(200, 300) < 0.01 + 0.06 * (torch.arange(300) % 2 == labels[:, None])).float()
    dense = datasets.from_graph(torch.randint(200, (2, 300)), labels, words)
    runs = [zoo.train(data, "gcn", epochs=5) for data in (dense, replace(dense, features=words.to_sparse()))]
    assert_close(runs[0].outputs, runs[1].outputs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_adamw_takes_torchs_steps(dtype):
    ours = [torch.randn(shape, dtype=dtype) for shape in ((4, 3), (5,))]
    theirs = [each.clone() for each in ours]
    optimizer, reference = AdamW(ours, 0.1), torch.optim.AdamW(theirs, weight_decay=0.1)
    for step in range(1, 7):
        for period, (a, b) in enumerate(zip(ours, theirs, strict=True), 2):
            a.grad = b.grad = torch.randn_like(a) if step % period else None
        reference.param_groups[0]["lr"] = 0.1 / step
        reference.step()
        optimizer.step(0.1 / step)
        torch.testing.assert_close(ours, theirs)
