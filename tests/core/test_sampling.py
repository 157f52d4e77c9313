from dataclasses import replace

import numpy as np
import pytest
import torch

from dgl_gt import dgl
from dgl_gt.sampling import SAMPLERS, sample, sample_nodes
from dgl_gt.splits import make_split
from dgl_gt_datasets import from_graph

NODES, SIZES = 20_000, [1, 0, 7, 300, 2, 40, 0]


@pytest.fixture(scope="module")
def data():
    """Larger than one round of walks, with isolated nodes, rare classes and unlabelled nodes."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1, 2, 3, -1], [12_000, 5995, 4, 1, 2000]))
    return from_graph(rng.integers(NODES, size=(30_000, 2)), labels, np.arange(NODES))


@pytest.fixture(scope="module")
def paths():
    graphs = [dgl.graph((torch.arange(size)[:-1], torch.arange(size)[1:]), num_nodes=size) for size in SIZES]
    return from_graph(graphs, [0, 1, 0, 1, 0, 1, 0])


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_are_sized_seeded_and_nested(data, sampler):
    smaller = set()
    for fraction, count in [(1e-9, 1), (0.00113, 23), (0.3, 6000), (0.999, 19_980), (1, NODES)]:
        nodes = sample_nodes(data, fraction=fraction, sampler=sampler, seed=2).tolist()
        assert nodes == sorted(set(nodes)) and len(nodes) == count and smaller <= set(nodes)
        assert sample_nodes(data, num_nodes=count, sampler=sampler, seed=2).tolist() == nodes
        smaller = set(nodes)
    assert not torch.equal(*(sample_nodes(data, fraction=0.1, sampler=sampler, seed=seed) for seed in (0, 1)))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_graph_keeps_its_share(paths, sampler):
    small, large = (sample(paths, fraction=fraction, sampler=sampler) for fraction in (0.1, 0.6))
    assert small.graph.batch_num_nodes().tolist() == [1, 0, 1, 30, 1, 4, 0]
    assert large.graph.batch_num_nodes().tolist() == [1, 0, 4, 180, 1, 24, 0]
    assert torch.isin(small.graph.ndata[dgl.NID], large.graph.ndata[dgl.NID]).all()
    assert sample(paths, num_nodes=5, sampler=sampler).graph.batch_num_nodes().tolist() == [1, 0, 5, 5, 2, 5, 0]
    assert torch.equal(small.labels, paths.labels)


def test_a_sample_of_a_part_is_induced_and_keeps_the_original_ids(data):
    part = sample(data.take(make_split(data).train), fraction=0.5)
    ids = part.graph.ndata[dgl.NID]
    assert torch.equal(part.features[:, 0].long(), ids) and torch.equal(part.labels, data.labels[ids])
    kept, edges = set(ids.tolist()), torch.stack(data.graph.edges(), 1).tolist()
    assert ids[torch.stack(part.graph.edges(), 1)].tolist() == [[u, v] for u, v in edges if u in kept and v in kept]


@pytest.mark.parametrize("sampler", ["uniform", "random-walk"])
def test_labels_are_not_read(data, sampler):
    other = replace(data, labels=data.labels.flip(0))
    assert torch.equal(*(sample_nodes(each, fraction=0.1, sampler=sampler) for each in (data, other)))


def test_uniform_is_uniform_and_independent_of_the_split(data):
    nodes = sample_nodes(data, fraction=0.5)
    assert ((nodes // 2000).bincount() - 1000).abs().max() < 80
    assert torch.isin(nodes, make_split(data).train).float().mean() == pytest.approx(0.5, abs=0.02)


def test_stratified_keeps_rare_classes_and_shares(data):
    def counts(**size):
        return (sample(data, sampler="stratified", **size).labels + 1).bincount(minlength=5).tolist()

    assert counts(num_nodes=2) == [0, 0, 0, 1, 1]
    assert counts(num_nodes=4) == [0, 1, 1, 1, 1]
    assert counts(fraction=0.05) == pytest.approx([100, 600, 300, 1, 1], abs=1)


def test_walks_keep_more_edges(data):
    uniform, walked = (sample(data, fraction=0.02, sampler=name).graph for name in ("uniform", "random-walk"))
    assert walked.num_edges() > 10 * uniform.num_edges()


def test_walks_on_a_graph_without_edges():
    assert len(sample_nodes(from_graph(([], []), [0, 1] * 5), fraction=0.5, sampler="random-walk")) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass one of"),
        ({"fraction": 0.1, "num_nodes": 5}, "pass one of"),
        ({"fraction": 10}, "pass 0.1"),
        ({"fraction": 0}, "got 0"),
        ({"fraction": float("nan")}, "got nan"),
        ({"num_nodes": 0.5}, "pass fraction"),
        ({"fraction": 0.1, "sampler": "walk"}, "Choose from: uniform, stratified, random-walk"),
    ],
)
def test_bad_requests(data, options, message):
    with pytest.raises(ValueError, match=message):
        sample_nodes(data, **options)
