import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import dgl_gt_datasets as datasets
from dgl_gt.ops import propagate
from dgl_gt.sampling import sample
from dgl_gt_datasets.arrays import is_symmetric


def averaged(data):
    """The weighted mean of each node's and its neighbours' features."""
    total = 1 + propagate(data.graph, torch.ones(len(data.features), 1))
    return (data.features + propagate(data.graph, data.features)) / total


@pytest.mark.parametrize(("name", "options"), [("sphere", {}), ("torus", {"dim": 1}), ("torus", {"dim": 4})])
def test_neighbours_beat_own_features_in_a_sample_and_at_another_size_and_seed(name, options):
    train = sample(datasets.load(name, **options), fraction=0.1)
    other = datasets.load(name, num_nodes=10_000, seed=1, **options)
    own = LinearDiscriminantAnalysis().fit(train.features, train.labels).score(other.features, other.labels)
    with_graph = LinearDiscriminantAnalysis().fit(averaged(train), train.labels)
    assert 0.4 < own < 0.56
    for fraction, gain in [(0.05, 0.1), (0.2, 0.2), (1.0, 0.3)]:
        test = sample(other, fraction=fraction)
        assert with_graph.score(averaged(test), test.labels) > own + gain


@pytest.mark.parametrize(("name", "width"), [("sphere", 3), ("torus", 6)])
def test_the_graph_joins_the_nearest_pairs_and_classes_are_even(name, width):
    data = datasets.load(name, num_nodes=800, mean_degree=12)
    assert data.features.shape == (800, width) and data.graph.num_edges() == 800 * 12
    assert is_symmetric(data.graph) and not data.directed
    u, v = data.graph.edges()
    squares = (data.graph.ndata["position"][u] - data.graph.ndata["position"][v]).square().sum(1)
    torch.testing.assert_close(data.graph.edata["weight"], torch.exp(-squares / squares.max()))
    assert (data.labels.bincount() / 800).tolist() == pytest.approx([0.25] * 4, abs=0.05)


def test_a_seed_fixes_the_set():
    first, again, other = (datasets.load("sphere", num_nodes=50, seed=seed).features for seed in (3, 3, 4))
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize("nodes", [2, 3, 11])
def test_tiny_sets_load(nodes):
    assert datasets.load("torus", num_nodes=nodes).graph.num_nodes() == nodes


@pytest.mark.parametrize("options", [{"num_nodes": 1}, {"dim": 0}, {"seed": -1}, {"mean_degree": 4000}])
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        datasets.load("torus", **options)
