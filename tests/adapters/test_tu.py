import pytest
import torch

import dgl_gt_datasets as datasets


@pytest.mark.parametrize("place", ["Toy.zip", "Toy", "Toy/raw", "Toy/Toy"])
@pytest.mark.parametrize("name", ["TOY", "tu:Toy"])
def test_isolated_ends_empty_graphs_and_repeated_rows(tmp_path, write, tu_files, edges_of, place, name):
    write(tmp_path / "tu" / place, tu_files)
    data = datasets.load(name, tmp_path)
    assert data.graph.batch_num_nodes().tolist() == [3, 0, 3, 0]
    assert data.graph.batch_num_edges().tolist() == [3, 0, 2, 0]
    assert edges_of(data) == [(1, 2), (1, 2), (2, 1), (3, 4), (4, 3)]
    assert (data.name, data.level, data.task, data.directed) == ("toy", "graph", "binary", False)
    assert (data.labels.tolist(), data.class_names) == ([1, 0, 0, 1], ("-1", "1"))
    assert data.features[:4].tolist() == [[0.5, 1, 0, 1, 0], [1.5, 0, 1, 1, 0], [-2, 1, 0, 0, 1], [1000, 0, 1, 0, 1]]


def test_edge_features_follow_their_edges_into_their_graphs(tmp_path, write, tu_files):
    edges = {"Toy_A.txt": "4, 5\n2, 3\n", "Toy_edge_labels.txt": "7\n3\n", "Toy_edge_attributes.txt": "4.5\n2.5\n"}
    write(tmp_path / "tu/Toy", tu_files | edges)
    data = datasets.load("toy", tmp_path)
    assert (data.graph.edges()[0].tolist(), data.edge_features.tolist()) == ([1, 3], [[2.5, 1, 0], [4.5, 0, 1]])
    assert datasets.load("toy", tmp_path, features=False).edge_features is None


def test_without_features_their_files_are_not_read(tmp_path, write, tu_files):
    write(tmp_path / "tu/Toy", tu_files | {"Toy_node_labels.txt": "junk", "Toy_node_attributes.txt": "junk"})
    assert torch.equal(datasets.load("toy", tmp_path, features=False).features, torch.ones(6, 1))


def test_nodes_listed_out_of_graph_order_are_regrouped(tmp_path, write, tu_files, edges_of):
    changes = {"Toy_graph_indicator.txt": "2\n1\n1\n2\n1\n2\n", "Toy_A.txt": "1, 6\n5, 2\n"}
    write(tmp_path / "tu/Toy", tu_files | changes)
    data = datasets.load("toy", tmp_path)
    assert data.features[:, 0].tolist() == [1.5, -2, 4, 0.5, 1000, 5]
    assert edges_of(data) == [(2, 0), (3, 5)]
    assert data.directed


@pytest.mark.parametrize(
    ("file", "text", "task", "labels"),
    [
        ("attributes", "\r1, 2\r3, 4\r5, 6\r7, 8\r", "regression", [[1, 2], [3, 4], [5, 6], [7, 8]]),
        ("labels", "0.5\n1\n2\n3\n", "regression", [[0.5], [1], [2], [3]]),
        ("labels", "0, 1\n1, 1\n0, 0\n1, 0\n", "multilabel", [[0, 1], [1, 1], [0, 0], [1, 0]]),
        ("labels", "10\r\n2\r\n3\r\n2", "multiclass", [2, 0, 1, 0]),
    ],
)
def test_kinds_of_target(tmp_path, write, tu_files, file, text, task, labels):
    del tu_files["Toy_graph_labels.txt"]
    write(tmp_path / "tu/Toy.zip", tu_files | {f"Toy_graph_{file}.txt": text})
    data = datasets.load("toy", tmp_path)
    assert (data.task, data.labels.tolist()) == (task, labels)


def test_set_without_edges(tmp_path, write, tu_files):
    write(tmp_path / "tu/Toy.zip", tu_files | {"Toy_A.txt": ""})
    assert datasets.load("toy", tmp_path).graph.batch_num_edges().tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("A", "1, 2\n3, 4\n", r"row 2 joins two graphs, \[1, 3\]"),
        ("A", "1, 7\n", "from 1 to 6, but row 1 has 7"),
        ("A", "0, 1\n", "from 1 to 6, but row 1 has 0"),
        ("A", "1, 2\n3\n", "Expected 2 columns, got 1"),
        ("A", "1, 2.5\n", "2.5"),
        ("A", "1,\n", "invalid value"),
        ("graph_indicator", "1\n1\n1\n3\n3\n5\n", "from 1 to 4, but row 6 has 5"),
        ("graph_indicator", "\n", "no node"),
        ("graph_labels", "", "no graph"),
        ("graph_labels", "1,\n0,\n0,\n1,\n", "column 2 is empty"),
        ("node_labels", "1\n2\n", "2 rows for 6 nodes"),
        ("node_attributes", "1\n" * 7, "7 rows for 6 nodes"),
        ("node_attributes", "1\nnan\n1\n1\n1\n1\n", "node 1 has nan"),
        ("node_attributes", "1\n1e99\n1\n1\n1\n1\n", "node 1 has inf"),
    ],
)
def test_damage_is_named(tmp_path, write, tu_files, file, text, cause):
    write(tmp_path / "tu/Toy.zip", tu_files | {f"Toy_{file}.txt": text})
    with pytest.raises(ValueError, match=rf"Toy\.zip.Toy_{file}\.txt.*{cause}"):
        datasets.load("toy", tmp_path)


@pytest.mark.parametrize("place", ["Toy.zip", "Toy"])
@pytest.mark.parametrize("member", ["Toy_A.txt", "Toy_graph_indicator.txt", "Toy_graph_labels.txt"])
def test_missing_member_is_named(tmp_path, write, tu_files, place, member):
    del tu_files[member]
    write(tmp_path / "tu" / place, tu_files)
    with pytest.raises(FileNotFoundError, match=f"lacks the file {member}"):
        datasets.load("toy", tmp_path)
