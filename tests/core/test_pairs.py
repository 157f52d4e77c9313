"""The structure around pairs, candidates, non-edges and ranking metrics, against networkx and dense arithmetic."""

import math

import networkx as nx
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import dgl_gt_datasets as datasets
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.links.candidates import candidates
from dgl_gt.links.kinds import Kinds
from dgl_gt.links.negatives import nearby_non_edges, random_non_edges
from dgl_gt.links.paths import paths_of
from dgl_gt.tasks.links import LinkTask

NODES = 12
ONE_KIND = Kinds(np.zeros(NODES, np.int64), np.ones((1, 1), bool))
EDGES = st.lists(st.tuples(st.integers(0, NODES - 1), st.integers(0, NODES - 1)), min_size=6, max_size=24)


def graph_of(edges):
    return make_graph([u for u, _ in edges], [v for _, v in edges], NODES)


def walk_weights(edges):
    """The adjacency, and the walks of two and of three steps, each weighed by its inner nodes' degrees."""
    a = torch.zeros(NODES, NODES)
    a[tuple(torch.tensor(edges).T)] = 1
    a = a.maximum(a.T).fill_diagonal_(0)
    return a, a @ F.normalize(a, p=1) + a @ F.normalize(a, p=1) @ F.normalize(a, p=1)


@given(EDGES)
def test_paths_are_those_of_the_graph_without_the_pairs_own_edge(edges):
    pairs = [(u, v) for u in range(NODES) for v in range(NODES) if u != v]
    found = paths_of(structure_of(graph := graph_of(edges)), torch.tensor(pairs), directed=True)
    assert found.columns().isfinite().all()
    for index, (u, v) in enumerate(pairs):
        rest = nx.Graph([edge for edge in edges if len(set(edge)) > 1 and set(edge) != {u, v}])
        rest.add_nodes_from(range(graph.num_nodes()))
        common, degree = list(nx.common_neighbors(rest, u, v)), rest.degree
        threes = [path for path in nx.all_simple_paths(rest, u, v, 3) if len(path) == 4]
        expected = [degree[u], degree[v], len(common), sum(1 / math.log(degree[w]) for w in common)]
        expected += [sum(1 / degree[w] for w in common), len(threes)]
        expected += [sum(1 / degree[path[1]] / degree[path[2]] for path in threes)]
        expected += [
            sum(1 / degree[w] for w in common if (u, w)[::first] in edges and (v, w)[::second] in edges)
            for first in (1, -1)
            for second in (1, -1)
        ]
        got = [*found.degrees[index], *(each[index] for each in found[1:6]), *found.motifs[index]]
        assert list(map(float, got)) == pytest.approx(expected, abs=1e-5)
        if nx.has_path(rest, u, v):
            shortest = list(nx.all_shortest_paths(rest, u, v))
            assert (found.ending[index], found.distance[index]) == (1, len(shortest[0]) - 1)
            assert found.count[index] == (len(shortest) if len(shortest[0]) > 4 else 0)
        else:
            assert found.ending[index] == 2
            assert found.count[index] in [len(nx.node_connected_component(rest, end)) for end in (u, v)]


def test_hubs_carry_common_neighbours_but_no_longer_path_and_end_a_search():
    leaves = 3000  # of the hub 0; and a tail 1 - leaves + 1 - leaves + 2, and 2 - leaves + 3
    graph = make_graph([0] * leaves + [1, leaves + 1, 2], [*range(1, leaves + 4)], leaves + 5)
    pairs = torch.tensor([[1, 2], [leaves + 1, 2], [leaves + 2, leaves + 3], [leaves + 4, 5]])
    found = paths_of(structure_of(graph), pairs, directed=False)
    assert found.common.tolist() == [1, 0, 0, 0]
    assert not found.threes.any()
    assert found.ending.tolist() == [1, 1, 1, 2]
    assert found.distance[:3].tolist() == [2, 3, 5]
    far = make_graph(
        [0] * leaves + [leaves + 1] * leaves, [*range(1, leaves + 1), *range(leaves + 2, 2 * leaves + 2)], 7000
    )
    assert paths_of(structure_of(far), torch.tensor([[1, leaves + 2]]), directed=False).ending.tolist() == [0]
    with pytest.raises(ValueError, match="two different nodes"):
        paths_of(structure_of(graph), torch.tensor([[1, 9999]]), directed=False)


@given(EDGES, st.booleans())
def test_candidates_are_the_likeliest_ends_of_short_walks_and_then_the_largest_nodes(edges, directed):
    (a, weights), graph = walk_weights(edges), graph_of(edges)
    found = candidates(structure_of(graph), ONE_KIND, directed, torch.arange(NODES), 4)
    for u, targets in enumerate(found):
        free = [v for v in range(NODES) if v != u and not ((u, v) in edges if directed else a[u, v])]
        merit = (weights - a * (a / a.sum(1).clamp(min=1)).sum(1, keepdim=True) / a.sum(1, keepdim=True).clamp(min=1))[
            u
        ]
        merit = (merit + 1e3).where(merit > 1e-6, a.sum(1)).double()
        assert set(targets[targets >= 0].tolist()) <= set(free)
        assert_close(merit[targets[targets >= 0]], merit[free].sort(descending=True).values[:4], atol=1e-3, rtol=0)


def test_non_edges_are_drawn_by_the_chances_that_training_assumes():
    edges = torch.randint(NODES, (18, 2)).tolist()
    (a, weights), graph, rng = walk_weights(edges), graph_of(edges), np.random.default_rng(0)
    among, kinds = torch.arange(1, NODES), Kinds(np.arange(NODES) % 2, np.array([[False, True], [False, False]]))
    free = (1 - a).fill_diagonal_(0) * torch.from_numpy(kinds.linked[kinds.types][:, kinds.types])
    free[0] = free[:, 0] = 0
    nearby = nearby_non_edges(structure_of(graph), kinds, 400_000, among, rng)
    random = random_non_edges(structure_of(graph), kinds, torch.tensor([[2, 1]] * 50_000), among, rng)
    assert len(random) == 50_000
    for pairs, chances in ((nearby, weights * free), (random, free)):
        shares = (pairs[:, 0] * NODES + pairs[:, 1]).bincount(minlength=NODES**2) / len(pairs)
        assert_close(shares.view(NODES, NODES), chances / chances.sum(), atol=0.006, rtol=0)


def test_ranking_metrics_split_ties():
    task = LinkTask(datasets.from_graph([[0, 1], [1, 2], [2, 3]], task="links"))
    links, others = torch.tensor([9.0, 5.0, 0.0]), torch.tensor([7.0] * 8 + [5.0] * 3 + [1.0])
    assert task.ranking(links, others, "mrr") == pytest.approx((1 + 1 / 10.5 + 1 / 13) / 3)
    assert task.ranking(links, others, "hits@10") == pytest.approx((1 + 2 / 4 + 0) / 3)
    assert task.ranking(links, others, "roc-auc") == pytest.approx((12 + 2.5 + 0) / 36)
