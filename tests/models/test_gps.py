import sys

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import zoo
from dgl_gt import dgl, nn
from dgl_gt.graph import make_graph, structure_of, walks
from dgl_gt.graph.build import select_graphs
from dgl_gt.nn import gps


@pytest.fixture
def batch(awkward_graph):
    sparse = make_graph(*torch.randint(45, (2, 56)), 45)
    return dgl.batch([awkward_graph(37, 20), make_graph([], [], 0), sparse, make_graph([], [], 1), awkward_graph(6, 4)])


@pytest.mark.parametrize("steps", [1, 7, 20])
def test_return_probabilities_are_the_diagonals_of_the_walks_powers(batch, dense_adjacency, steps):
    matrix, structure = dense_adjacency(batch, loops=False), structure_of(batch)
    walk = F.normalize(matrix.maximum(matrix.T), p=1)
    expected = torch.stack([walk.matrix_power(k).diagonal() for k in range(1, steps + 1)], 1)
    assert_close(
        walks.return_probabilities(structure.adjacency("undirected"), structure.sizes, steps), expected.float()
    )


@pytest.mark.parametrize("largest", [3, 7, 8])
def test_ring_counts_match_a_shortest_path_around_each_edge(batch, largest):
    graph = dgl.batch([batch, *(make_graph(range(n), [*range(1, n), 0], n) for n in (5, 7, 8, 9))])
    whole, structure = nx.Graph(torch.stack(graph.edges(), 1).tolist()), structure_of(graph)
    expected = torch.zeros(graph.num_nodes(), largest - 2)
    for u, v in whole.edges:
        around = nx.single_source_shortest_path_length(nx.restricted_view(whole, [], [(u, v)]), u, largest - 1)
        if u != v and v in around:
            expected[[u, v], around[v] - 2] += 1
    assert expected.sum(0).all()
    assert torch.equal(walks.ring_counts(structure.adjacency("undirected"), structure.sizes, largest), expected)


def test_shuffled_batches_take_their_encodings_from_the_data_set(batch, monkeypatch):
    layer, calls = nn.WalkEncoding(8), []
    expected = layer(dgl.batch([batch]))
    monkeypatch.setattr(gps, "return_probabilities", lambda *x: calls.append(1) or walks.return_probabilities(*x))
    for members in torch.tensor([[4, 0, 1], [2, 3, 0]]):
        part, nodes = select_graphs(batch, members)
        structure_of(batch).share_with(part, members)
        assert_close(layer(part), expected[nodes])
    assert len(calls) == 1


def test_a_large_graph_is_refused_and_the_advice_works(monkeypatch, awkward_graph):
    monkeypatch.setattr(walks, "_MOST_WORK", 1000)
    with pytest.raises(ValueError, match=r"graph of 40 nodes.*walk_steps=0 and max_ring=0"):
        zoo.build("gps", in_feats=1, out_feats=1)(awkward_graph(), torch.ones(40, 1))
    assert zoo.build("gps", in_feats=1, out_feats=1, walk_steps=0, max_ring=0).encoding is None


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="PyG 2.8 cannot build a layer on Python 3.15")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyG's own, on import
def test_the_local_layer_is_pygs_gine_on_a_graph_with_loops():
    from torch_geometric.nn import GINEConv

    graph = make_graph(*(torch.rand(30, 30) < 0.1).fill_diagonal_(False).nonzero().T, 30)
    layer, x, rows = nn.GINE(64, "forward", edge_feats=3), torch.randn(30, 64), torch.randn(graph.num_edges(), 3)
    (messages,) = layer.messages
    stock = GINEConv(torch.nn.Identity())
    edges = torch.cat([torch.stack(graph.edges()), torch.arange(30).expand(2, -1)], 1)
    attributes = torch.cat([rows @ messages.edge_map[1:], messages.edge_map[:1].expand(30, -1)])
    assert_close(layer(graph, x, rows), layer.out(messages.mix(stock(x, edges, attributes)).relu()))
    plain = nn.GINE(64, "forward")
    assert_close(plain(graph, x), plain.out(plain.messages[0].mix(stock(x, edges, 0 * attributes)).relu()))


def test_tiny_graphs_take_the_sparse_kernel_with_the_result_of_dense_attention(batch):
    layer, dense, x = nn.GlobalAttention(64), nn.DenseAttention(64), torch.randn(batch.num_nodes(), 64)
    dense.load_state_dict(layer.state_dict())
    assert layer.patterns(structure_of(batch))[0].num_pairs == 37**2 + 45**2 + 1 + 6**2
    assert_close(layer(batch, x), dense(batch, x))


def test_gps_tells_two_rings_from_one_which_message_passing_cannot():
    one, two = make_graph(range(6), [1, 2, 3, 4, 5, 0], 6), make_graph(range(6), [1, 2, 0, 4, 5, 3], 6)
    for options, differ in (({}, True), ({"walk_steps": 0}, True), ({"walk_steps": 0, "max_ring": 0}, False)):
        model = zoo.build("gps", in_feats=1, out_feats=4, readout="sum", **options)
        assert torch.allclose(*model(dgl.batch([one, two]), torch.ones(12, 1)), atol=1e-5) != differ
