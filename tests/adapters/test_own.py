import numpy as np
import pytest
import scipy.sparse
import torch

from dgl_gt import dgl
from dgl_gt_datasets import from_graph

SOURCE, TARGET, LABELS = [0, 1, 2], [1, 2, 1], [0, 1, 1, 0]
NAN = float("nan")


@pytest.mark.parametrize(
    "graph",
    [
        dgl.graph((SOURCE, TARGET), num_nodes=4, idtype=torch.int32),
        scipy.sparse.coo_array(([1, 1, 1, 0], ([*SOURCE, 3], [*TARGET, 0])), shape=(4, 4)),
        scipy.sparse.csc_matrix(([True] * 3, (SOURCE, TARGET)), shape=(4, 4)),
        np.array([SOURCE, TARGET], dtype=np.uint8).T,
        torch.tensor([SOURCE, TARGET]),
        (torch.tensor(SOURCE), np.array(TARGET)),
        list(zip(SOURCE, TARGET, strict=True)),
    ],
)
def test_every_form_gives_the_same_graph(graph, edges_of):
    data = from_graph(graph, LABELS)
    assert (edges_of(data), data.graph.num_nodes(), data.directed) == ([(0, 1), (1, 2), (2, 1)], 4, True)
    assert (data.level, data.task, data.labels.tolist()) == ("node", "binary", LABELS)
    assert data.features.tolist() == [[1]] * 4 and "weight" not in data.graph.edata


def test_undirected_adds_the_missing_reverses_with_their_weights():
    matrix = scipy.sparse.csr_array(([2.0, 3, 3], (SOURCE, TARGET)), shape=(4, 4))
    data = from_graph(matrix, LABELS, scipy.sparse.eye(4), directed=False)
    stored = zip(*(each.tolist() for each in (*data.graph.edges(), data.graph.edata["weight"])), strict=True)
    assert sorted(stored) == [(0, 1, 2), (1, 0, 2), (1, 2, 3), (2, 1, 3)]
    assert torch.equal(data.features, torch.eye(4))
    assert not from_graph(data.graph, LABELS).directed


def test_node_data_is_used_and_left_alone():
    graph = dgl.graph((SOURCE, TARGET), num_nodes=4)
    masks = dict(zip(("test_mask", "val_mask", "train_mask"), torch.eye(4, dtype=torch.bool), strict=False))
    graph.ndata.update(feat=torch.arange(4.0).double(), label=torch.tensor(LABELS), key=torch.arange(5, 9), **masks)
    data = from_graph(graph, directed=False)
    assert (data.features.tolist(), data.features.dtype) == ([[0], [1], [2], [3]], torch.float32)
    assert (data.labels.tolist(), data.graph.ndata["key"].tolist()) == (LABELS, [5, 6, 7, 8])
    assert [part.tolist() for part in vars(data.splits[0]).values()] == [[2], [1], [0]]
    assert (graph.num_edges(), len(graph.ndata)) == (3, 6)


@pytest.mark.parametrize("form", ["graphs", "batch", "arrays"])
def test_many_graphs(form, edges_of):
    graphs = [dgl.graph((SOURCE, TARGET), num_nodes=4), dgl.graph(([], []), num_nodes=1), dgl.graph(([1], [0]))]
    features = [torch.full((graph.num_nodes(), 1), place) for place, graph in enumerate(graphs)]
    if form == "batch":
        graphs, features = dgl.batch(graphs), torch.cat(features)
    elif form == "arrays":
        graphs = [torch.stack(graph.edges()) for graph in graphs]
    data = from_graph(graphs, ["b", "a", "c"], features)
    assert (data.level, data.labels.tolist(), data.graph.batch_num_nodes().tolist()) == ("graph", [1, 0, 2], [4, 1, 2])
    assert edges_of(data) == [(0, 1), (1, 2), (2, 1), (6, 5)]
    assert data.features[:, 0].tolist() == [0, 0, 0, 0, 1, 2, 2]


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ((SOURCE, [1, 2, 4]), {}, "from 0 to 3, but row 3 has 4"),
        ((SOURCE, [1, 2, -1]), {}, "row 3 has -1"),
        ((SOURCE, [1, 2, 0.5]), {}, "row 3 has 0.5"),
        (np.array([[0, 1], [2, 3]]), {}, r"Pass \(sources, targets\)"),
        (np.eye(4), {}, "dense adjacency"),
        (scipy.sparse.eye(4, 5), {}, "square"),
        (-scipy.sparse.eye(4), {}, "not negative"),
        (scipy.sparse.eye(5), {}, r"labels must be \[5\]"),
        (scipy.sparse.eye(4), {"features": np.ones((3, 2))}, "3 rows for 4 nodes"),
        (scipy.sparse.eye(4), {"features": [1, NAN, 1, 1]}, "node 1 has nan"),
        (scipy.sparse.eye(4), {"features": list("abcd")}, "read_tables"),
        (scipy.sparse.eye(4), {"metric": "rmse"}, "unknown binary metric"),
        (scipy.sparse.eye(4), {"labels": None}, "labels are missing"),
    ],
)
def test_bad_input(graph, options, message):
    with pytest.raises(ValueError, match=message):
        from_graph(graph, **{"labels": LABELS} | options)


@pytest.mark.parametrize(
    ("labels", "options", "task", "values", "names"),
    [
        (["b", None, "a", "", NAN], {}, "binary", [1, -1, 0, -1, -1], ("a", "b")),
        (["b", NAN, "a"], {}, "binary", [1, -1, 0], ("a", "b")),
        ([True, False], {}, "binary", [1, 0], ("False", "True")),
        ([0, -1, 2, 1], {}, "multiclass", [0, -1, 2, 1], ("0", "1", "2")),
        ([1, -1, 1], {}, "binary", [1, 0, 1], ("-1", "1")),
        ([[10.0], [NAN], [2.0]], {}, "binary", [1, -1, 0], ("2", "10")),
        ([2, None, 0], {"class_names": ("x", "y", "z")}, "multiclass", [2, -1, 0], ("x", "y", "z")),
        (["x", "z"], {"class_names": ("z", "y", "x")}, "multiclass", [2, 0], ("z", "y", "x")),
        ([-2, -1, 0], {"task": "multiclass"}, "multiclass", [0, 1, 2], ("-2", "-1", "0")),
        ([0.5, NAN], {}, "regression", [[0.5], [NAN]], ()),
        ([1, -1], {"task": "regression"}, "regression", [[1], [-1]], ()),
        ([[0, 1], [NAN, 1]], {}, "multilabel", [[0, 1], [NAN, 1]], ()),
        ([[0, 3], [1, 1]], {}, "regression", [[0, 3], [1, 1]], ()),
    ],
)
def test_labels(labels, options, task, values, names):
    data = from_graph([], labels, **options)
    assert (data.task, data.class_names) == (task, names)
    np.testing.assert_array_equal(data.labels, values)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (range(100), {}, "may be classes or amounts"),
        ([-3, 0, 3], {}, "may be classes or amounts"),
        ([4, 4], {}, "needs at least two"),
        ([], {}, "not empty"),
        ([0.5, float("inf")], {}, "no finite number"),
        ([0, 1, 2], {"task": "binary"}, "needs exactly two"),
        (["a", "b"], {"task": "regression"}, "no finite number in 2 of its rows, such as 'a'"),
        (["a", "c"], {"class_names": ("a", "b")}, "unknown class .* such as 'c'"),
        ([[0, 2]], {"task": "multilabel"}, "must be 0 or 1"),
    ],
)
def test_unclear_or_bad_labels(labels, options, message):
    with pytest.raises(ValueError, match=message):
        from_graph([], labels, **options)


@pytest.mark.needs_dgl
@pytest.mark.parametrize(
    ("masks", "parts"),
    [
        ({"train_mask": [1, 0, 0, 0], "valid_mask": [0, 1, 0, 0], "Test_Mask": [0, 0, 0, 1]}, [[[0], [1], [3]]]),
        ({"train_mask": [1, 0, 0, 0], "test_mask": [0, 1, 0, 0]}, [[[0], [], [1]]]),
        ({"train_mask": [1, 0, 0, 0]}, [[[0], [], [1, 2]]]),
        ({"test_mask": [1, 0, 0, 0]}, [[[1, 2], [], [0]]]),
        (
            {"train_masks": [[1, 0], [0, 1], [0, 0], [0, 0]], "test_mask": [0, 0, 1, 0]},
            [[[0], [], [2]], [[1], [], [2]]],
        ),
    ],
)
def test_no_mask_is_ignored(masks, parts):
    graph = dgl.graph(([0], [1]), num_nodes=4)
    graph.ndata.update({key: torch.tensor(mask) for key, mask in masks.items()})
    halves = [graph.subgraph([0, 1]), graph.subgraph([2, 3])]
    for given in (graph, halves):
        splits = from_graph(given, [0, 1, 1, None], level="node").splits
        assert [[part.tolist() for part in vars(split).values()] for split in splits] == parts


def test_masks_of_whole_graphs_split_a_graph_level_set():
    graphs = [dgl.graph(([0], [1])) for _ in range(3)]
    for graph, mask in zip(graphs, ([1, 1], [0, 0], [1, 1]), strict=True):
        graph.ndata["train_mask"] = torch.tensor(mask)
    (split,) = from_graph(graphs, [0, 1, 1]).splits
    assert (split.train.tolist(), split.test.tolist()) == ([0, 2], [1])
    graphs[1].ndata["train_mask"][0] = 1
    with pytest.raises(ValueError, match="differs within a graph"):
        from_graph(graphs, [0, 1, 1])


def test_narrow_ids_whose_products_pass_32_bits(edges_of):
    edges, labels = np.array([[65_536, 0], [65_535, 65_536], [0, 65_536]], np.int32), np.arange(65_537) % 2
    assert from_graph(edges, labels).directed
    expected = [(0, 65_536), (65_535, 65_536), (65_536, 0), (65_536, 65_535)]
    assert edges_of(from_graph(edges, labels, directed=False)) == expected


@pytest.mark.needs_dgl
def test_the_callers_graph_can_still_lose_nodes():
    graph = dgl.graph((SOURCE, TARGET), num_nodes=4)
    from_graph(graph, LABELS)
    graph.remove_nodes(0)
    assert graph.num_edges() == 2


def test_a_users_own_data_stays_with_its_nodes_and_edges_but_labels_and_masks_do_not():
    graphs = [dgl.graph((SOURCE, TARGET), num_nodes=4), dgl.graph(([1], [0]))]
    for place, graph in enumerate(graphs):
        rows = torch.arange(graph.num_nodes())
        graph.ndata.update(position=rows + 10.0 * place, year=rows % 2, label=rows, train_mask=rows == 0)
        graph.edata["ends"] = torch.stack([graph.ndata["position"][end] for end in graph.edges()], 1)
    years = torch.cat([graph.ndata["year"] for graph in graphs])
    joined = from_graph(graphs, years, level="node", directed=False).graph
    assert {key: x.tolist() for key, x in joined.ndata.items()} == {"position": [0, 1, 2, 3, 10, 11]}
    ends = torch.stack([joined.ndata["position"][end] for end in joined.edges()], 1)
    assert ends.tolist() == [[0, 1], [1, 0], [1, 2], [2, 1], [11, 10], [10, 11]]
    assert joined.edata["ends"].tolist() == [[0, 1], [0, 1], [1, 2], [2, 1], [11, 10], [11, 10]]
    assert len(graphs[0].ndata) == 4
