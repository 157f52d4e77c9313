"""PyG and networkx graphs."""

import warnings

import networkx as nx
import numpy as np
import pytest
import torch

from dgl_gt_datasets import from_graph

with warnings.catch_warnings(action="ignore"):  # PyG uses parts of torch that are deprecated
    from torch_geometric.data import Batch, Data, HeteroData
    from torch_geometric.datasets import FakeDataset, KarateClub

CYCLE = torch.tensor([[0, 1, 2], [1, 2, 0]])


def test_pyg_data_with_as_many_edges_as_nodes(edges_of):
    given = Data(x=torch.eye(3), edge_index=CYCLE, y=torch.tensor([1, 0, 1]), pos=torch.arange(3.0), name="cycle")
    given.update({"edge_weight": torch.tensor([1, 2, 3]), "edge_attr": torch.eye(3), "train_mask": CYCLE[0] == 1})
    for data in (from_graph(given), from_graph(given, "y", "x")):
        assert (data.level, data.labels.tolist(), edges_of(data)) == ("node", [1, 0, 1], [(0, 1), (1, 2), (2, 0)])
        assert torch.equal(data.features, torch.eye(3)) and data.splits[0].train.tolist() == [1]
        assert (set(data.graph.ndata), set(data.graph.edata)) == ({"pos"}, {"weight"})
        assert torch.equal(data.edge_features, torch.eye(3))
        assert data.graph.edata["weight"].tolist() == [1, 2, 3]
    assert given.y is not None


@pytest.mark.parametrize("form", [list, Batch.from_data_list])
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_pyg_graphs_with_a_label_each(form, shape, edges_of):
    edges = [CYCLE, CYCLE[:, :0], CYCLE[:, :1]]
    graphs = [
        Data(x=torch.full((size, 1), size), edge_index=index, y=torch.full(shape, size % 2))
        for size, index in zip((3, 1, 2), edges, strict=True)
    ]
    data = from_graph(form(graphs))
    assert (data.level, data.labels.tolist(), data.graph.batch_num_nodes().tolist()) == ("graph", [1, 1, 0], [3, 1, 2])
    assert (edges_of(data), data.features[:, 0].tolist()) == ([(0, 1), (1, 2), (2, 0), (4, 5)], [3, 3, 3, 1, 2, 2])


@pytest.mark.parametrize("level", ["node", "graph"])
def test_pyg_data_sets(level):
    given = FakeDataset(num_graphs=12, avg_num_nodes=30, num_classes=2, task=level)
    data = from_graph(given, task="multiclass")
    assert data.level == level and torch.equal(data.labels, given.y) and torch.equal(data.features, given.x)
    assert torch.equal(torch.stack(data.graph.edges()), Batch.from_data_list(list(given)).edge_index)


def test_the_karate_club_is_one_graph_in_both_libraries(edges_of):
    club = nx.karate_club_graph()
    first, second = from_graph(KarateClub()), from_graph(club, "club")
    assert (first.level, edges_of(first), len(first.splits[0].train)) == ("node", edges_of(second), 4)
    assert [second.class_names[each] for each in second.labels] == [name for _, name in club.nodes(data="club")]
    u, v = second.graph.edges()
    np.testing.assert_array_equal(second.graph.edata["weight"], nx.to_numpy_array(club)[u, v])
    assert not second.directed


def test_networkx_attributes_with_gaps(edges_of):
    graph = nx.MultiDiGraph()
    graph.add_node("z", kind="b", age=3, place=[0, 1], rank=7, train_mask=True)
    graph.add_node(("a", 1), age=4, place=[2, 3], rank=8)
    graph.add_node("m", kind="a", age=5, place=[4, 5], rank=9)
    graph.add_edges_from([("m", "z", {"weight": 2.5}), ("m", "z", {"note": "again"})])
    data = from_graph(graph, "kind", ["age", "place"])
    assert (data.labels.tolist(), data.features.tolist()) == ([1, -1, 0], [[3, 0, 1], [4, 2, 3], [5, 4, 5]])
    assert (edges_of(data), data.graph.edata["weight"].tolist()) == ([(2, 0), (2, 0)], [2.5, 1])
    assert (data.splits[0].train.tolist(), list(data.graph.ndata)) == ([0], ["rank"])


def test_networkx_graphs_with_a_label_each():
    graphs = [nx.path_graph(3), nx.empty_graph(2)]
    for graph, name in zip(graphs, ("path", "dust"), strict=True):
        graph.graph["shape"] = name
    data = from_graph(graphs, "shape")
    assert (data.level, data.labels.tolist(), data.graph.batch_num_edges().tolist()) == ("graph", [1, 0], [4, 0])


@pytest.mark.parametrize(
    ("graph", "labels", "message"),
    [
        ([HeteroData()], None, "to_homogeneous"),
        (Data(x=torch.eye(2), edge_index=CYCLE), [0, 1], "from 0 to 1, but row 2 has 2"),
        (Data(x=torch.eye(3), adj_t=torch.eye(3)), [0, 1, 1], "no edge_index"),
        (nx.karate_club_graph(), "clbu", "attribute 'clbu'.*'club'"),
        (nx.Graph([(0, 1, {"weight": "heavy"})]), [0, 1], "weight must be one number"),
    ],
)
def test_bad_input(graph, labels, message):
    with pytest.raises(ValueError, match=message):
        from_graph(graph, labels)
