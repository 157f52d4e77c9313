import re

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

import dgl_gt_datasets as datasets
from dgl_gt import dgl


def test_names_are_distinct_lower_case_with_hyphens():
    names = datasets.names()
    assert names == sorted(set(names)) and all(re.fullmatch(r"[a-z0-9-]+", name) for name in names)
    assert {"nci1", "ogbn-mag", "ogbg-molpcba", "penn94", "twitch-tw", "chameleon-directed", "torus"} <= set(names)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("redit-binary", {}, "Did you mean 'reddit-binary'.*tu:NAME"),
        ("tu:../elsewhere", {}, "not the name of a TU set"),
        ("mutag", {"num_graphs": 3}, "takes no options, got num_graphs"),
        ("synthetic-threads", {"graphs": 3}, "Choose from: num_graphs, seed"),
        ("synthetic-threads", {"num_graphs": 1}, "2 or more, got 1"),
    ],
)
def test_unknown_names_and_options(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        datasets.load(name, tmp_path, **options)


def test_root_defaults_to_the_environment(tmp_path, write, tu_files, monkeypatch):
    write(tmp_path / "tu/Toy", tu_files)
    monkeypatch.setenv("DGL_GT_DATA", str(tmp_path))
    assert datasets.load("toy").graph.batch_size == 4


@pytest.mark.parametrize("name", ["digits", "synthetic-threads", "sphere", "torus"])
def test_generated_sets_load_without_features(name):
    data = datasets.load(name, features=False)
    assert torch.equal(data.features, torch.ones(data.graph.num_nodes(), 1))


def test_digits_are_joined_to_their_nearest_neighbours(edges_of):
    pixels, digits = load_digits(return_X_y=True)
    data = datasets.load("digits", neighbors=4)
    distances, nearest = NearestNeighbors(n_neighbors=5).fit(pixels).kneighbors()
    radius, edges = distances[:, 3], set(edges_of(data))
    assert all((u, v) in edges for u in np.flatnonzero(radius < distances[:, 4]) for v in nearest[u, :4])
    for u, v in edges:
        assert (v, u) in edges and 0 < np.linalg.norm(pixels[u] - pixels[v]) <= max(radius[u], radius[v]) + 1e-9
    assert data.labels.tolist() == digits.tolist()


@pytest.mark.needs_dgl
def test_threads_are_seeded_and_differ_in_shape(edges_of):
    data = datasets.load("synthetic-threads", num_graphs=100)
    assert edges_of(data) == edges_of(datasets.load("synthetic-threads", num_graphs=100))
    assert edges_of(data) != edges_of(datasets.load("synthetic-threads", num_graphs=100, seed=1))
    assert data.labels.bincount().tolist() == [50, 50]
    second_hub = torch.stack([g.in_degrees().topk(2).values[1] / g.num_nodes() for g in dgl.unbatch(data.graph)])
    assert ((second_hub > second_hub.median()) == data.labels).float().mean() > 0.8
