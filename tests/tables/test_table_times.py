"""Times of nodes and edges, and the tables as of a date."""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
import torch

from dgl_gt_datasets.tables import read_tables

DAY = 86_400
NODES = "id,joined,x\na,1970-01-02,1\nb,,3\nc,1970-02-01,100\n"
EDGES = "source,target,at\na,b,1970-01-31 18:00\na,c,1970-01-03\na,b,1970-01-05 06:00\nb,a,1970-03-01\n"


@pytest.fixture
def files(save):
    return save(NODES), save(EDGES, "edges.csv")


def test_times_are_no_features_but_the_hour_and_the_weekday_are(files, fit_all):
    data, encoding, _ = fit_all(read_tables(*files, time=["joined", "at"]))
    np.testing.assert_array_equal(data.node_times, [DAY, np.nan, 31 * DAY])
    days = np.array([4.25, 30.75, 2, 59])
    np.testing.assert_array_equal(data.edge_times, days * DAY)
    angles = 2 * np.pi * days[:, None] / [1, 7]
    np.testing.assert_allclose(data.edge_features, np.hstack([np.sin(angles), np.cos(angles)]), atol=1e-6)
    assert encoding.feature_columns == ["x"]
    assert fit_all(read_tables(*files, time="at", ignore="at"))[0].edge_features is None
    assert torch.equal(read_tables(*files, **encoding.read_options).skeleton.edge_times, data.edge_times)


@pytest.mark.parametrize("options", [{}, {"time": ["joined", "at"]}, {"dangling": "add"}])
@pytest.mark.parametrize(
    ("as_of", "edges"), [("1970-01-31", 2), (date(1970, 1, 30), 1), (datetime(1970, 1, 31, 17, tzinfo=UTC), 1)]
)
def test_as_of_leaves_out_later_edges_and_later_nodes_with_theirs(files, fit_all, options, as_of, edges):
    tables = read_tables(*files, as_of=as_of, **options)
    data, encoding, notes = fit_all(tables)
    assert (tables.ids.to_list(), data.graph.num_edges(), data.features[:, -1].tolist()) == (["a", "b"], edges, [-1, 1])
    assert "holds times" not in notes and (data.edge_times is None) == ("time" not in options)
    assert read_tables(*files, **encoding.read_options).skeleton.graph.num_edges() == 4


def test_a_dated_edge_table_gets_a_note(files):
    for time in (None, "joined"):
        assert "--time 'at' to split" in "".join(read_tables(*files, time=time).notes)
    assert "--time" not in "".join(read_tables(edges=pl.DataFrame({"a": [1], "b": [2], "views": [1.7e9]})).notes)


def test_unix_times_without_a_header(save, fit_all):
    path = save("6,2,-4,1289241911.5\n6,5,2,1389241941\n1,5,1,1300000000\n")
    data, encoding, _ = fit_all(read_tables(edges=path, edge_columns="rater,rated,rating,time", time="time"))
    assert data.edge_times.tolist() == [1300000000, 1289241911.5, 1389241941]
    assert encoding.edge_feature_columns == ["rating", *["time"] * 4]
    for as_of in ("2012-01-01", 1300000000):
        assert read_tables(edges=path, as_of=as_of).skeleton.graph.num_edges() == 2


def test_the_order_of_day_and_month_is_kept_for_later(save, fit_all):
    encoding = fit_all(read_tables(edges=save("a,b,t\n1,2,13/01/1970\n"), time="t"))[1]
    later = read_tables(edges=save("a,b,t\n1,2,02/01/1970\n"), **encoding.read_options)
    assert later.skeleton.edge_times.tolist() == [DAY]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"t": ["2024-01-01"], "u": ["2024-01-02"]}, {"as_of": "2024-01-01"}, "dated columns 't', 'u'"),
        ({"t": ["2024-01-01"], "u": ["2024-01-02"]}, {"time": ["t", "u"]}, "a row has one time"),
        ({"t": [1]}, {"as_of": "2024-01-01"}, "no table has a column of dates"),
        ({"t": [2019]}, {"as_of": "2024-01-01", "time": "t"}, "must be a number"),
        ({"t": ["2024-01-01"]}, {"as_of": 2024}, "must be a date"),
        ({"t": ["2024-01-01"]}, {"as_of": "2023-01-01"}, "every row"),
        ({"t": ["01/02/2024"]}, {"time": "t"}, "`date_format`"),
        ({"t": ["soon"]}, {"time": "t"}, "'soon' in row 1"),
        ({"t": [1]}, {"time": "when"}, "no column 'when'"),
        ({"t": ["2024-01-01"]}, {"time": "t", "nodes": pl.DataFrame({"id": [0], "t": [2024]})}, "not on one scale"),
    ],
)
def test_unclear_times(columns, options, message):
    with pytest.raises(ValueError, match=message):
        read_tables(edges=pl.DataFrame({"source": [0], "target": [0], **columns}), **options)


def test_rows_keep_their_numbers_in_a_table_that_is_cut(save):
    with pytest.raises(ValueError, match="empty in 1 row, such as row 3"):
        read_tables(edges=save("a,b,t\n1,2,2025-01-01\n1,2,2024-01-01\n,2,2024-01-01\n"), as_of="2024-06-30")
