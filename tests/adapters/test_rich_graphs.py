"""Edge features, times, types and links in ``from_graph``."""

import warnings
from datetime import date

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch

from dgl_gt import dgl
from dgl_gt_datasets import arrays, from_graph

with warnings.catch_warnings(action="ignore"):  # PyG uses parts of torch that are deprecated
    from torch_geometric.data import HeteroData

EDGES, LABELS = ([0, 0, 2], [1, 1, 1]), [0, 1, 1]


def rows(data, values):
    return sorted(zip(*(end.tolist() for end in data.graph.edges()), values.tolist(), strict=True))


def test_an_added_reverse_has_its_edges_row_and_time():
    data = from_graph(EDGES, LABELS, edge_features=[5, 6, 7], edge_times=[50, 60, 70], directed=False)
    assert rows(data, data.edge_features[:, 0]) == [(0, 1, 5), (0, 1, 6), (1, 0, 5), (1, 0, 6), (1, 2, 7), (2, 1, 7)]
    assert data.edge_times.tolist() == (10 * data.edge_features[:, 0]).tolist() and not data.graph.edata


def test_stored_edge_features_of_many_graphs():
    graphs = [dgl.graph(EDGES), dgl.graph(([], []), num_nodes=1), dgl.graph(([1], [0]))]
    graphs[0].edata["feat"], graphs[2].edata["feat"] = torch.eye(3), torch.full((1, 3), 9.0)
    expected = [*torch.eye(3).tolist(), [9, 9, 9]]
    assert from_graph(graphs, LABELS).edge_features.tolist() == expected
    assert from_graph(graphs, LABELS, edge_features=[torch.eye(3), [], [[9, 9, 9]]]).edge_features.tolist() == expected
    assert from_graph(graphs, LABELS, features=False).edge_features is None
    assert from_graph(graphs, LABELS, edge_features=False).edge_features is None
    assert "feat" in graphs[0].edata


def test_networkx_attributes_and_dates():
    graph = nx.Graph([(0, 1, {"weight": 2, "size": [3, 4], "at": "1970-01-02"}), (1, 2, {"size": [5, 6]})])
    born = [date(1970, 1, 3), None, date(1970, 1, 1)]
    data = from_graph(graph, LABELS, edge_features=["size", "weight"], edge_times="at", node_times=born)
    assert rows(data, data.edge_features) == [
        (0, 1, [3, 4, 2]),
        (1, 0, [3, 4, 2]),
        (1, 2, [5, 6, 1]),
        (2, 1, [5, 6, 1]),
    ]
    assert [time for *_, time in rows(data, data.edge_times.nan_to_num(-1))] == [86_400, 86_400, -1, -1]
    np.testing.assert_array_equal(data.node_times, [172_800, np.nan, 0])
    assert sorted(data.graph.edata["weight"].tolist()) == [1, 1, 2, 2]
    stamps = np.array(["1970-01-01T00:01", "NaT", "1970-01-02"], "M8[m]")
    np.testing.assert_array_equal(from_graph(graph, LABELS, node_times=stamps).node_times, [60, np.nan, 86_400])


def test_links_need_no_labels():
    data = from_graph(EDGES, task="links", edge_times=[2, 1, 3])
    assert (data.level, data.labels.tolist(), data.metric) == ("link", [-1, 1, 1], "roc-auc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_features": [1, 2]}, "2 rows for 3 edges"),
        ({"edge_features": [1, np.nan, 2]}, "edge 1 has nan"),
        ({"edge_features": "cost"}, "lack the edge attribute 'cost'"),
        ({"node_times": [1, 2]}, "for each of 3 nodes"),
        ({"edge_times": ["2024-01-01", "soon", "2024-01-02"]}, "'soon' in row 2"),
    ],
)
def test_bad_rows(options, message):
    with pytest.raises(ValueError, match=message):
        from_graph(EDGES, LABELS, **options)


def test_huge_sparse_features_stay_sparse(monkeypatch):
    matrix = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([2, 0, 2], [7, 30, 7])), shape=(3, 40))
    assert not from_graph(EDGES, LABELS, matrix).features.is_sparse
    monkeypatch.setattr(arrays, "HUGE_CELLS", 100)
    for given in (matrix, torch.tensor(matrix.toarray()).to_sparse()):
        features = from_graph(EDGES, LABELS, given).features
        assert features.is_sparse and features.to_dense().tolist() == matrix.toarray().tolist()


RELATIONS = {
    ("user", "buys", "item"): ([0, 1], [1, 1]),
    ("user", "views", "item"): ([0], [0]),
    ("user", "knows", "user"): ([2], [0]),
}


def dgl_shop():
    graph = dgl.heterograph(RELATIONS)
    graph.nodes["user"].data.update({"label": torch.tensor(LABELS), "train_mask": torch.tensor([True, True, False])})
    graph.nodes["item"].data["feat"] = torch.tensor([[5.0], [6.0]])
    graph.edges["buys"].data["feat"] = torch.tensor([7.0, 8.0])
    return graph


def pyg_shop():
    data = HeteroData({each: {"edge_index": torch.tensor(ends)} for each, ends in RELATIONS.items()})
    data["user"].update({"y": torch.tensor(LABELS), "train_mask": torch.tensor([True, True, False]), "num_nodes": 3})
    data["item"].x, data["user", "buys", "item"].edge_attr = torch.tensor([[5.0], [6.0]]), torch.tensor([7.0, 8.0])
    return data


@pytest.mark.parametrize("shop", [pytest.param(dgl_shop, marks=pytest.mark.needs_dgl), pyg_shop])
def test_a_heterograph_is_one_graph_with_types(shop):
    data = from_graph(shop(), edge_times={"views": [date(1970, 1, 2)]})
    assert (data.type_names, data.node_types.tolist()) == (("item", "user"), [0, 0, 1, 1, 1])
    assert (data.labels.tolist(), data.splits[0].train.tolist()) == ([-1, -1, 0, 1, 1], [2, 3])
    assert data.features.tolist() == [[5, 1, 0], [6, 1, 0], *[[0, 0, 1]] * 3]
    assert rows(data, data.edge_features) == [
        (2, 0, [0, 0, 1]),
        (2, 1, [7, 1, 0]),
        (3, 1, [8, 1, 0]),
        (4, 2, [0, 0, 0]),
    ]
    assert [time for *_, time in rows(data, data.edge_times.nan_to_num(-1))] == [86_400, -1, -1, -1]
    assert len(data.graph.ndata["key"].unique()) == 5

    named = from_graph(shop(), {"user": ["b", "a", None]}, {"user": np.eye(3)[:, :1]})
    assert (named.labels.tolist(), named.features[:, 2].tolist()) == ([-1, -1, 1, 0, -1], [0, 0, 1, 0, 0])
    plain = from_graph(shop(), features=False, task="links")
    assert plain.featureless and plain.edge_features is None and plain.labelled.all()
    for options, message in [({"labels": LABELS}, "dict by type"), ({"labels": {"usr": LABELS}}, "not one of")]:
        with pytest.raises(ValueError, match=message):
            from_graph(shop(), **options)
