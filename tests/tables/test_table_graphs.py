"""Ids, edges and graph-level sets."""

import hashlib

import polars as pl
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgl_gt_datasets import from_graph
from dgl_gt_datasets.tables import read_tables


def edge_frame(*edges):
    return pl.DataFrame(list(edges), schema=["source", "target", "weight"][: len(edges[0])], orient="row")


def edges_by_id(tables):
    graph, ids = tables.skeleton.graph, tables.ids.to_list()
    weights = graph.edata.get("weight", torch.ones(graph.num_edges())).tolist()
    return sorted((ids[u], ids[v], w) for u, v, w in zip(*graph.edges(), weights, strict=True))


def test_lookalike_ids_are_four_nodes(save):
    ids = ["007", "9007199254740993", "NA", "7"]
    edges = save("source,target\n007,7\nNA,9007199254740993\n", "edges.csv")
    tables = read_tables(save("\n".join(["id", *ids])), edges)
    assert tables.ids.gather(tables.table_order.numpy()).to_list() == ids
    assert edges_by_id(tables) == [("007", "7", 1), ("NA", "9007199254740993", 1)]
    assert edges_by_id(read_tables(edges=edges)) == edges_by_id(tables)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Int32, pl.UInt64, pl.Float64])
def test_order_and_keys_depend_on_the_text_of_ids_alone(dtype):
    nodes = pl.DataFrame({"id": ["10", "9", "100"]}).cast(dtype)
    tables = read_tables(nodes, edge_frame((10, 100)))
    digests = [hashlib.blake2b(text, digest_size=8).digest() for text in (b"9", b"10", b"100")]
    assert tables.skeleton.graph.ndata["key"].tolist() == [int.from_bytes(d, "little", signed=True) for d in digests]
    assert [end.tolist() for end in tables.skeleton.graph.edges()] == [[1], [2]]
    assert tables.ids.equals(nodes["id"].gather([1, 0, 2]), check_dtypes=True)


@given(st.data(), st.lists(st.text("07aNé,", min_size=1, max_size=3), min_size=1, max_size=8, unique=True))
def test_edges_match_a_dictionary_and_shuffles_change_nothing(fit_all, data, ids):
    end = st.sampled_from(ids)
    edges = data.draw(st.lists(st.tuples(end, end, st.sampled_from([0.0, 0.5, 2.0])), min_size=1, max_size=20))
    undirected = data.draw(st.booleans())
    largest = {}
    for u, v, weight in edges + [(v, u, w) for u, v, w in edges] * undirected:
        largest[u, v] = max(weight, largest.get((u, v), 0))
    nodes = pl.DataFrame({"id": ids, "x": [0.1 * 7**row for row in range(len(ids))]})
    first = read_tables(nodes, edge_frame(*edges), undirected=undirected, count_repeats=False)
    assert edges_by_id(first) == sorted((*pair, weight) for pair, weight in largest.items())
    assert first.skeleton.directed == any(largest.get((v, u)) != weight for (u, v), weight in largest.items())

    nodes = nodes[data.draw(st.permutations(range(len(ids))))]
    second = read_tables(
        nodes, edge_frame(*data.draw(st.permutations(edges))), undirected=undirected, count_repeats=False
    )
    assert second.row_ids.gather(second.table_order.numpy()).equals(nodes["id"])
    a, b = fit_all(first), fit_all(second)
    assert a[1] == b[1]
    assert torch.equal(a[0].features, b[0].features)
    assert torch.equal(torch.stack(a[0].graph.edges()), torch.stack(b[0].graph.edges()))


@pytest.mark.parametrize(
    ("ids", "edges", "message"),
    [
        (["a", "b", "a", "b", "c"], [("a", "b")], "repeats 2 ids, such as 'a' in rows 1 and 3"),
        (["7", "8"], [("7", "8"), ("8", "007"), ("x", "y")], "2 edges with an unknown id, such as '007' in row 2"),
        (["a", " ", None], [("a", "a")], "empty in 2 rows, such as row 2"),
        ([1.0, 2.0**53], [(1, 1)], "1 id too large"),
        ([[1], [2]], [(1, 1)], "one number or text a row"),
        ([1, 2], [(1, 2, 1.0), (2, 1, -1.0), (1, 1, float("inf"))], "2 cells with no finite .* -1.0 in row 2"),
    ],
)
def test_bad_ids_and_weights_give_a_count_and_an_example(ids, edges, message):
    with pytest.raises(ValueError, match=message):
        read_tables(pl.DataFrame({"id": ids}), edge_frame(*edges))


def test_edges_alone_make_a_featureless_unlabelled_graph(fit_all):
    data, encoding, notes = fit_all(read_tables(edges=edge_frame((7, "7.0"), (7, "Total"), (7, "Total"))))
    assert (data.features.tolist(), encoding.width, data.labelled.any()) == ([[1.0]] * 3, 1, False)
    assert all(part in notes for part in ("'7' and '7.0' are two nodes", "'Total' is a node", "1 repeated edge"))


def test_a_later_table_is_read_like_the_first(fit_all):
    options = fit_all(read_tables(edges=edge_frame((1, 2), (2, 1))))[1].read_options
    assert edges_by_id(read_tables(edges=edge_frame((3, 4, 9.0)), **options)) == [(3, 4, 1), (4, 3, 1)]
    options = fit_all(read_tables(edges=edge_frame((1, 2, 0.5))))[1].read_options
    with pytest.raises(ValueError, match="no column 'weight'"):
        read_tables(edges=edge_frame((3, 4)), **options)


MOLECULES = pl.DataFrame(
    {
        "mol": ["z", "a", "z", "a", "m"],
        "id": [0, 1, 1, 0, 0],
        "label": [None, "no", "yes", "no", None],
        "split": ["train", "test", "train", "test", None],
    }
)
BONDS = pl.DataFrame({"mol": ["z", "a"], "source": [1, 0], "target": [0, 1]})


def test_graph_level_set_whose_ids_restart_in_each_graph():
    tables = read_tables(MOLECULES, BONDS, graph_id="mol")
    data = tables.skeleton
    assert (data.level, data.graph.batch_num_nodes().tolist(), data.labels.tolist()) == ("graph", [2, 1, 2], [0, -1, 1])
    assert [end.tolist() for end in data.graph.edges()] == [[0, 4], [1, 3]]
    assert (data.splits[0].train.tolist(), data.splits[0].test.tolist()) == ([2], [0])
    assert tables.row_ids.gather(tables.table_order.numpy()).to_list() == ["z", "a", "m"]
    assert read_tables(edges=BONDS, graph_id="mol").skeleton.graph.batch_num_edges().tolist() == [1, 1]


def test_graph_level_errors():
    with pytest.raises(ValueError, match="give the edge table the graph id"):
        read_tables(MOLECULES, BONDS.drop("mol"), graph_id="mol")
    numbered = MOLECULES.with_columns(id=pl.int_range(5))
    with pytest.raises(ValueError, match=r"1 edge between two graphs, such as row 2 \(0 -> 1\)"):
        read_tables(numbered, edge_frame((0, 2), (0, 1)), graph_id="mol")
    with pytest.raises(ValueError, match="differs within 2 graphs, such as 'a'"):
        read_tables(numbered.with_columns(label="id"), edge_frame((0, 2)), graph_id="mol")


@pytest.mark.parametrize(
    ("nodes", "rows", "edges"),
    [
        (None, "source,a\nsource,target\n", [("source", "a", 1), ("source", "target", 1)]),
        ("id\ntarget\nsource\n", "source,target\n", [("source", "target", 1)]),
        (None, "a,b\nsource,target\nb,c\n", [("a", "b", 1), ("b", "c", 1)]),
    ],
)
def test_a_row_like_the_header_is_an_edge_if_it_names_nodes(save, nodes, rows, edges):
    tables = read_tables(nodes and save(nodes), save("source,target\n" + rows, "edges.csv"))
    assert edges_by_id(tables) == edges
    assert "1 row like the header" in "".join(tables.notes)


@pytest.mark.parametrize(("undirected", "weights"), [(False, [2, 5]), (True, [5, 5])])
def test_asymmetric_weights_mean_what_they_do_in_from_graph(undirected, weights):
    matrix = scipy.sparse.csr_array([[0, 2], [5, 0]])
    for data in (
        read_tables(edges=edge_frame((0, 1, 2), (1, 0, 5)), undirected=undirected).skeleton,
        from_graph(matrix, [0, 1], directed=False if undirected else None),
    ):
        assert (data.directed, data.graph.edata["weight"].tolist()) == (not undirected, weights)
