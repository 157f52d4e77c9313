"""Several types of node and edge."""

import polars as pl
import pytest
import torch

from dgl_gt_datasets.tables import find_pairs, find_rows, id_columns, node_names, read_tables
from zoo.runs.source import DataOptions
from zoo.sweeps.config import read_config

USERS = pl.DataFrame({"user_id": [2, 1], "age": [30, 10], "churn": ["yes", "no"], "split": ["test", "train"]})
ITEMS = pl.DataFrame({"id": ["1", "x"], "age": [7, 5]})
BUYS = pl.DataFrame({"item": ["1", "x"], "buyer": [2, 1], "price": [1.0, 3.0]})
VIEWS = pl.DataFrame({"from": [1], "to": ["1"]})
TAGGED = pl.DataFrame({"tag_id": ["1"], "item_id": ["x"]})
NODES, EDGES = (
    {"user": USERS, "item": ITEMS},
    {"user:buys:item": BUYS, "user:views:item": VIEWS, ("item", "tag"): TAGGED},
)


@pytest.fixture
def shop():
    return read_tables(NODES, EDGES, label="churn")


def edges_by_name(tables):
    return list(zip(*(node_names(tables, end).to_list() for end in tables.skeleton.graph.edges()), strict=True))


def test_each_type_has_its_own_ids_and_columns(shop, fit_all):
    data, encoding, _ = fit_all(shop)
    assert node_names(shop, torch.arange(5)).to_list() == ["item:1", "item:x", "tag:1", "user:1", "user:2"]
    assert len(data.graph.ndata["key"].unique()) == 5
    assert encoding.feature_columns == ["age", "age", "type", "type", "type"]
    assert data.features[:, :2].tolist() == [[1, 0], [-1, 0], [0, 0], [0, -1], [0, 1]]
    assert data.features[:, 2:].tolist() == torch.eye(3)[[0, 0, 1, 2, 2]].tolist()
    assert dict(zip(edges_by_name(shop), data.edge_features.tolist(), strict=True)) == {
        ("item:x", "tag:1"): [0, 0, 0],
        ("user:1", "item:x"): [1, 1, 0],
        ("user:2", "item:1"): [-1, 1, 0],
        ("user:1", "item:1"): [0, 0, 1],
    }
    assert (data.labels.tolist(), data.splits[0].test.tolist()) == ([-1, -1, -1, 0, 1], [4])
    assert shop.edge_cells(torch.tensor([2, 0])).select("price", "tag_id").rows() == [(1.0, None), (None, "1")]
    assert shop.node_cells(torch.tensor([4, 2, 0]))["age"].to_list() == [30, None, 7]


def test_only_labelled_types_are_written_also_later(shop, fit_all):
    data, encoding, _ = fit_all(shop)
    later = read_tables(NODES | {"user": USERS.drop("churn")}, dict(reversed(EDGES.items())), **encoding.read_options)
    for tables in (shop, later):
        assert {name: x.to_list() for name, x in id_columns(tables, tables.table_order).items()} == {"id": [2, 1]}
    assert torch.equal(later.encode(encoding)[0].edge_features, data.edge_features)
    assert shop.known_labels(encoding)[0].to_list() == ["yes", "no"] and later.known_labels(encoding) == []
    assert torch.equal(shop.usable_labels(encoding).labels, data.labels)
    with pytest.raises(ValueError, match=r"trained on the tables .*'edge user:views:item'"):
        read_tables(NODES, {"user:buys:item": BUYS}, **encoding.read_options)


def test_ids_name_their_type_where_it_is_open(shop):
    assert find_rows(shop, ["1", "tag:1", "x"]).tolist() == [3, 2, 1]
    assert pl.DataFrame(id_columns(shop, torch.tensor([3, 1]))).rows() == [("1", "user"), ("x", "item")]
    links = shop.for_links()
    with pytest.raises(ValueError, match="'1' may mean any of 'item:1', 'tag:1', 'user:1'"):
        find_rows(links, ["1"])
    assert find_pairs(links, pl.DataFrame({"user": [1], "item": [1]})).tolist() == [[3, 0]]
    written = id_columns(links, torch.tensor([3]), "source") | id_columns(links, torch.tensor([2]), "target")
    assert find_pairs(links, pl.DataFrame(written)).tolist() == [[3, 2]]
    plain = read_tables(edges=pl.DataFrame({"user": [1, 2], "item": [2, 1]}), bipartite=True, task="links")
    assert node_names(plain, find_pairs(plain, [(1, 1)])[0]).to_list() == ["user:1", "item:1"]


def test_types_in_a_graph_level_set(fit_all):
    atoms = pl.DataFrame({"g": [2, 1], "id": [0, 0], "label": ["b", "a"]})
    edges = {
        f"atom:{end}": pl.DataFrame({"g": [2, 1], "source": [0, 0], "target": [0, 0], end: [2, 1]}) for end in "pq"
    }
    data = fit_all(read_tables({"atom": atoms}, edges, graph_id="g"))[0]
    assert (data.node_types.tolist(), data.labels.tolist()) == ([0, 1, 2] * 2, [0, 1])
    assert (data.graph.edges()[1].tolist(), data.edge_features.tolist()) == (
        [1, 2, 4, 5],
        [[-1, 0], [0, -1], [1, 0], [0, 1]],
    )


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, BUYS, "say which an edge table joins"),
        (USERS, EDGES, "the node table holds"),
        ({"users": USERS}, EDGES, "no edge table joins the type 'users'"),
        (None, {"user": BUYS}, "must be SOURCE_TYPE:TARGET_TYPE"),
        (None, {"user:item": [BUYS, VIEWS]}, "two edge tables for user:item"),
        (NODES | {"item": ITEMS[:1]}, EDGES, "unknown item id, such as 'x'"),
    ],
)
def test_unclear_types(nodes, edges, message):
    with pytest.raises(ValueError, match=message):
        read_tables(nodes, edges)


def test_commands_and_sweep_files_name_the_same_tables(tmp_path, monkeypatch, save):
    for name, table in {"a=b": USERS, "buys": BUYS, "views": VIEWS}.items():
        table.write_csv(tmp_path / f"{name}.csv")
    text = '[data]\nnodes = {user = "a=b.csv"}\nedges = {"user:item" = ["buys.csv", "views.csv"]}\nlabel = "churn"'
    expected = edges_by_name(read_config(save(text, "sweep.toml"))["data"])
    monkeypatch.chdir(tmp_path)
    tables = DataOptions(nodes=["user=a=b.csv"], edges=["user:item=views.csv", "user:item=buys.csv"]).load()
    assert edges_by_name(tables) == expected == [("user:1", "item:x"), ("user:2", "item:1"), ("user:1", "item:1")]
    assert len(DataOptions(nodes=["a=b.csv"], edges=["views.csv"], id="user_id").load().ids) == 2
    for nodes, edges in ((["a=b.csv"] * 2, ["views.csv"]), (None, ["buys.csv", "views.csv"]), (["u=a", "u=b"], ["e"])):
        with pytest.raises(ValueError, match=r"more than once|two tables"):
            DataOptions(nodes=nodes, edges=edges).load()
