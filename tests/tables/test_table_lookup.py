"""Finding the rows and nodes that a user names."""

import polars as pl
import pytest
import torch

from dgl_gt_datasets import from_graph
from dgl_gt_datasets.tables import find_pairs, find_rows, read_tables

IDS = ["007", "7", "a, b", "id"]


@pytest.fixture
def tables():
    return read_tables(edges=pl.DataFrame({"payer": IDS[:2], "payee": IDS[2:]}))


def named(tables, rows):
    return [tables.ids[row] if isinstance(row, int) else named(tables, torch.tensor(row)) for row in rows.tolist()]


@pytest.mark.parametrize(
    "text", ["a, b\n007\n7\n", "\ufeffa, b\r\n 007\r\n\r\n7", 'id\n"a, b"\n007\n7\n', "n;ID\n1;a, b\n2;007\n3;7\n"]
)
def test_files_of_ids(tables, save, text):
    assert named(tables, find_rows(tables, save(text))) == ["a, b", "007", "7"]


@pytest.mark.parametrize(
    "text", ["7,007\n007,7\n7,007\n", "# pairs\n7 007\n007 7\n7 007", "n;target;source\n1;007;7\n2;7;007\n3;007;7"]
)
def test_files_of_pairs_keep_their_order_and_repeats(tables, save, text):
    assert named(tables, find_pairs(tables, save(text))) == [["7", "007"], ["007", "7"], ["7", "007"]]


def test_a_data_sets_ids_are_its_first_indices():
    data = from_graph(([0, 2], [1, 3]), [0, 1, 0, 1]).take(torch.tensor([1, 3]))
    assert find_rows(data, ["3", 1]).tolist() == [1, 0]
    assert find_pairs(data, torch.tensor([[3, 1]])).tolist() == find_pairs(data, [("3", 1.0)]).tolist() == [[1, 0]]


def test_unknown_ids_are_named(tables):
    with pytest.raises(ValueError, match="2 ids that the data lacks: '07', 'x'"):
        find_rows(tables, ["7", "07", "x", "x"])
    with pytest.raises(ValueError, match="1 id that the data lacks: 'x'"):
        find_pairs(tables, pl.DataFrame({"from": ["7"], "to": ["x"]}))
