"""Edge features, repeated edges and links."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import scale

from dgl_gt_datasets.tables import TableEncoding, read_tables

PAYMENTS = pl.DataFrame(
    {
        "txId": [1, 2, 3, 4],
        "source": ["a", "c", "a", "b"],
        "target": ["b", "d", "b", "c"],
        "amount": [1.0, 100.0, 3.0, 8.0],
        "kind": ["card", "wire", "cash", "card"],
        "currency": ["EUR"] * 4,
    }
)


def frame(rows, *more):
    return pl.DataFrame(rows, schema=["source", "target", *more], orient="row")


def stored(tables, *values):
    ends = (tables.ids.gather(end.numpy()).to_list() for end in tables.skeleton.graph.edges())
    return list(zip(*ends, *(each.tolist() for each in values), strict=True))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_other_columns_are_features_fitted_on_the_chosen_edges(tmp_path, form):
    getattr(PAYMENTS, f"write_{form}")(path := tmp_path / f"edges.{form}")
    tables = read_tables(edges=path)
    encoding = TableEncoding.from_json(tables.fit(torch.tensor([0])).to_json())
    assert encoding.edge_feature_columns == ["amount", "kind", "kind"]
    expected = [("a", "b", [-1, 1, 0]), ("a", "b", [1, 0, 1]), ("b", "c", [6, 1, 0]), ("c", "d", [98, 0, 0])]
    for each in (tables, tables.in_memory(), read_tables(edges=path, **encoding.read_options)):
        data, notes = each.encode(encoding)
        assert sorted(stored(each, data.edge_features)) == expected and "'wire' for row 2" in notes[0]
    assert tables.fit(torch.tensor([0]), torch.tensor([2, 3])).edge_columns[0].mean == (54,)
    with pytest.raises(ValueError, match="lacks 1 column that the model was trained on: 'kind'"):
        read_tables(edges=PAYMENTS.drop("kind"), **encoding.read_options).encode(encoding)


def test_options_choose_the_edge_features(fit_all):
    def columns(**options):
        return [(each.name, each.kind) for each in fit_all(read_tables(edges=PAYMENTS, **options))[1].edge_columns]

    assert columns(ignore=["kind"], categorical=["amount"]) == [("amount", "category")]
    assert columns(edge_features=["Kind"], weight="amount") == [("kind", "category"), ("amount", "number")]
    assert columns(features=False) == []
    nodes = pl.DataFrame({"id": list("abcd"), "kind": list("xyxy")})
    assert columns(nodes=nodes, label="kind") == [("amount", "number")]
    older = read_tables(edges=PAYMENTS, for_prediction=True)  # as an encoding without edge features asks
    assert stored(older) == [("a", "b"), ("b", "c"), ("c", "d")]


def test_a_sweep_notices_a_changed_cell():
    first, second = (read_tables(edges=each) for each in (PAYMENTS, PAYMENTS.with_columns(pl.col("amount") + 1)))
    assert list(first.feature_texts()) != list(second.feature_texts())


@given(st.data(), st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=12), st.booleans())
def test_every_row_is_an_edge_whatever_their_order(fit_all, data, rows, undirected):
    found = []
    for order in (rows, data.draw(st.permutations(rows))):
        tables = read_tables(edges=frame(order, "x"), undirected=undirected, count_repeats=True)
        found.append((stored(tables), fit_all(tables)[0].edge_features.tolist()))
        cells = tables.edge_cells(torch.arange(len(found[0][0])))
        edges = Counter(stored(tables, cells["x"].to_numpy()))
        assert set(cells.rows()) == set(rows)
    assert found[0] == found[1]
    listed, back = Counter(rows), Counter((v, u, x) for u, v, x in rows if u != v)
    assert edges in ((listed + back, listed | back) if undirected else (listed,))
    assert tables.skeleton.directed == (not undirected and listed | back != listed)


def test_a_table_that_lists_both_ways_is_not_doubled():
    rows = [(0, 1, 5), (1, 0, 5), (1, 2, 6), (2, 1, 6)]
    for undirected in (False, True):
        tables = read_tables(edges=frame(rows, "x").with_row_index("edge_id"), undirected=undirected)
        assert (stored(tables), tables.skeleton.directed) == ([row[:2] for row in rows], False)
    assert len(stored(read_tables(edges=frame([(0, 1, 5), (1, 0, 6)], "x"), undirected=True))) == 4


def test_count_and_sum_reach_the_model(fit_all):
    rows = [("a", "m", 10)] * 3 + [("b", "m", 10)]
    for edges in (frame(rows, "weight"), frame(rows, "weight").drop("weight")):
        data, encoding, _ = fit_all(tables := read_tables(edges=edges))
        assert stored(tables, data.edge_features) == [(*row[:2], [1]) for row in rows]
        assert len(stored(read_tables(edges=edges.head(2), **encoding.read_options))) == 2
    data = fit_all(read_tables(edges=frame([*rows, ("c", "m", 40)], "weight")))[0]
    np.testing.assert_allclose(data.edge_features, np.stack([scale([10, 10, 10, 10, 40]), np.ones(5)], 1))


PATH = [(node, node + 1) for node in range(300)]


@pytest.mark.parametrize("rows", [PATH + PATH[:9] + PATH[:1], PATH * 2, PATH + [row[::-1] for row in PATH]])
def test_accidental_repeats_merge(fit_all, rows):
    tables = read_tables(edges=frame(rows))
    assert fit_all(tables)[0].edge_features is None and stored(tables) == sorted(set(rows))


def test_the_cells_of_nodes_and_edges():
    nodes = pl.DataFrame({"name": list("dcba"), "age": [4, 3, 2, 1]})
    tables = read_tables(nodes, PAYMENTS, undirected=True)
    assert tables.node_cells(torch.tensor([2, 0, 2])).rows() == [("c", 3), ("a", 1), ("c", 3)]
    cells = tables.edge_cells(torch.tensor([stored(tables).index(pair) for pair in (("d", "c"), ("b", "c"))]))
    assert cells.select(PAYMENTS.columns).equals(PAYMENTS[[1, 3]])


def test_links_with_a_split_of_their_own(fit_all):
    rows = [(0, 1, "test"), (1, 0, "train"), (1, 2, "val"), (3, 2, "test"), (3, 0, None), (1, 1, "train")]
    rows.append((0, 2, "train"))
    nodes = pl.DataFrame({"id": range(4), "y": list("aabb"), "x": [1, 2, 3, 4]})
    direct = read_tables(nodes, frame(rows, "split"), task="links", label="y", undirected=True)
    for tables in (direct, read_tables(nodes, frame(rows, "split"), label="y", undirected=True).for_links()):
        data, encoding, notes = fit_all(tables)
        assert (data.level, encoding.feature_columns, data.edge_features) == ("link", ["x"], None)
        parts = [[stored(tables)[edge] for edge in part] for part in vars(data.splits[0]).values()]
        assert parts == [[(0, 2)], [(1, 2)], [(0, 1), (2, 3)]] and "1 pair with rows in several" in notes
        later = read_tables(nodes, frame(rows, "split").drop("split"), **encoding.read_options)
        assert later.encode(encoding, labels=False)[0].labelled.sum() == 5


def test_one_busy_pair_among_many_counts():
    assert len(stored(read_tables(edges=frame(PATH + PATH[:1] * 5)))) == 305
