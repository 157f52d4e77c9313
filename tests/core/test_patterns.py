import gc
import math
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_gt import dgl, ops
from dgl_gt.graph import PatternTooLargeError, khop, make_graph, structure_of
from dgl_gt.graph.build import select_graphs
from dgl_gt.graph.hashing import hash_keys, keyed_normal

edge_lists = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=30)
flows = st.sampled_from(["in", "out", "undirected"])


def counts_of(pattern):
    source, target = pattern.edges()
    return torch.zeros(pattern.num_rows, pattern.num_cols).index_put_(
        (target, source), torch.tensor(1.0), accumulate=True
    )


def graph_and_reach(edges, flow, hops):
    step = torch.eye(12)
    for u, v in edges:
        step[v, u] = 1
    step = {"in": step, "out": step.T, "undirected": step + step.T}[flow]
    return make_graph([u for u, _ in edges], [v for _, v in edges], 12), (step.matrix_power(hops) > 0).float()


@given(edge_lists, flows, st.integers(1, 4))
def test_khop_is_the_pattern_of_a_matrix_power(edges, flow, hops):
    graph, reach = graph_and_reach(edges, flow, hops)
    structure = structure_of(graph)
    assert torch.equal(counts_of(structure.neighborhoods(flow, hops)), reach)
    assert torch.equal(counts_of(structure.neighborhoods(flow, hops).transposed), reach.T)
    assert torch.equal(structure.neighborhood_sizes(flow, hops), reach.sum(1).long())
    assert khop.least_pairs(structure.adjacency(flow), hops) <= reach.sum()


@given(edge_lists, flows, st.integers(1, 3), st.integers(1, 13), st.integers(0, 5))
def test_cap_keeps_the_node_and_the_lowest_hashes(edges, flow, hops, cap, seed):
    graph, reach = graph_and_reach(edges, flow, hops)
    hashes = hash_keys(torch.arange(12).numpy(), seed, range(1))[:, 0]
    expected = torch.eye(12)
    for row in range(12):
        others = sorted((j for j in range(12) if reach[row, j] and j != row), key=lambda j: hashes[j])
        expected[row, others[: cap - 1]] = 1
    assert torch.equal(counts_of(structure_of(graph).neighborhoods(flow, hops, cap, seed)), expected)


def test_path_of_four_has_fourteen_pairs():
    assert structure_of(make_graph([0, 1, 2], [1, 2, 3], 4)).neighborhoods("undirected", 2).num_pairs == 14


def test_huge_pattern_is_refused_with_its_size_and_the_ways_out(monkeypatch):
    monkeypatch.setattr(khop, "available_bytes", lambda: 32 * 10**9)
    star = make_graph(torch.arange(1, 50_001), torch.zeros(50_000), 50_001)
    with pytest.raises(PatternTooLargeError, match=r"2,500,100,001 pairs.*fewer hops.*max_neighbors"):
        structure_of(star).neighborhoods("undirected", 2)
    assert structure_of(star).neighborhoods("undirected", 2, 8).num_pairs == 8 * 50_001


@pytest.mark.parametrize("nodes", [1, 7, 11, 60, 400])
def test_expander(nodes):
    graph = make_graph([], [], nodes)
    matrix = counts_of(structure_of(graph).expander(3, 0)).double()
    assert torch.equal(matrix, matrix.T)
    if nodes <= 10:
        assert torch.equal(matrix, 1 - torch.eye(nodes).double())
        return
    assert matrix.sum(1).max() == 6 or nodes == 11
    gap = torch.linalg.eigvalsh(matrix.sum(1).diag() - matrix)[1]
    assert gap > 0.8 * (6 - 2 * math.sqrt(5) - 0.1)  # loops and repeats have been dropped


def test_a_shuffled_batch_joins_its_members_patterns(awkward_graph):
    whole = dgl.batch([awkward_graph(n, 2 * n, n) for n in (12, 30, 5, 20)])
    whole.edata["weight"] = torch.rand(whole.num_edges())
    members = torch.tensor([3, 0, 2])
    joined, fresh = select_graphs(whole, members)[0], select_graphs(whole, members)[0]
    structure_of(whole).share_with(joined, members)
    for derive in (
        lambda s: s.adjacency("out"),
        lambda s: s.neighborhoods("in", 2),
        lambda s: s.neighborhoods("undirected", 2, 4, 1),
        lambda s: s.interactions("both", 3, 0),
    ):
        a, b = derive(structure_of(joined)), derive(structure_of(fresh))
        x = torch.randn(a.num_cols, 3)
        torch.testing.assert_close(ops.propagate(a, x), ops.propagate(b, x))


@pytest.mark.needs_dgl
def test_a_changed_graph_never_meets_a_stale_pattern():
    graph, x = make_graph([0], [1], 4), torch.tensor([1.0, 10, 100, 1000])
    assert structure_of(graph) is structure_of(graph)
    assert ops.propagate(graph, x).tolist() == [0, 1, 0, 0]
    graph.add_edges(2, 3)
    assert ops.propagate(graph, x).tolist() == [0, 1, 0, 100]
    graph.edata["weight"] = torch.tensor([2.0, 3.0])
    assert ops.propagate(graph, x).tolist() == [0, 2, 0, 300]
    graph.edata["weight"].numpy()[0] = 5
    assert ops.propagate(graph, x).tolist() == [0, 5, 0, 300]
    graph.set_batch_num_nodes(torch.tensor([2, 2]))
    assert structure_of(graph).keys.tolist() == [0, 1, 0, 1]
    graph.ndata["key"] = torch.tensor([4, 3, 2, 1])
    assert structure_of(graph).keys.tolist() == [4, 3, 2, 1]
    graph.edata["weight"][1] = -1
    with pytest.raises(ValueError, match="not negative"):
        ops.propagate(graph, x)


def test_a_dropped_graph_frees_its_patterns(awkward_graph):
    graph = awkward_graph()
    ops.propagate(graph, torch.ones(40, 2, requires_grad=True)).sum().backward()
    indices = weakref.ref(structure_of(graph).stored().indices)
    del graph
    gc.collect()
    assert indices() is None


def test_keyed_signals_are_standard_normal_and_never_change():
    signals = keyed_normal(torch.arange(50_000), 0, range(4))
    assert (torch.cov(signals.T) - torch.eye(4)).abs().max() < 0.03
    assert signals.mean().abs() < 0.01

    def splitmix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    assert hash_keys(torch.tensor([-5]).numpy(), 7, range(2, 3)).item() == splitmix(
        splitmix(2**64 - 5) ^ splitmix(splitmix(7) + 2)
    )


@given(edge_lists, flows, st.sampled_from([(1, None), (2, None), (2, 3)]))
def test_a_pair_knows_its_stored_edge(edges, flow, reach):
    def first(u, v):
        ways = {"in": [(u, v)], "out": [(v, u)], "undirected": [(u, v), (v, u)]}[flow]
        return next((edges.index(way) for way in ways if way in edges), -1)

    pattern = structure_of(graph_and_reach(edges, flow, 1)[0]).neighborhoods(flow, *reach)
    for part, start in ((pattern, 0), (pattern.rows(slice(4, 9)), 4)):
        pairs = torch.stack(part.edges(), 1).tolist()
        assert part.edge_ids().tolist() == [first(u, v + start) for u, v in pairs]
    pairs = torch.stack(part.transposed.edges(), 1).tolist()
    assert part.transposed.edge_ids().tolist() == [first(u, v + 4) for v, u in pairs]


def test_only_exphormers_real_pairs_have_a_stored_edge():
    pattern = structure_of(make_graph([2, 0], [1, 1], 3)).interactions("both", 1, 0)
    found = zip(*(x.tolist() for x in (*pattern.edges(), pattern.edge_ids())), strict=True)
    assert sorted(each for each in found if each[2] >= 0) == [(0, 1, 1), (1, 0, 1), (1, 2, 0), (2, 1, 0)]


def test_an_edge_index_keeps_its_patterns_for_as_long_as_it_lives():
    edges, x = torch.tensor([[0, 1], [1, 2]]), torch.tensor([1.0, 10, 100, 1000])
    assert ops.propagate(edges, x).tolist() == [0, 1, 10, 0]
    structure = weakref.ref(structure_of(edges, x))
    assert structure_of(edges, x) is structure()
    with pytest.raises(TypeError, match="graph first"):
        ops.propagate(x[:, None], edges)
    del edges
    gc.collect()
    assert structure() is None
