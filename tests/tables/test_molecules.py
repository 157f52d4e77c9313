"""Tables of SMILES."""

import sys

import numpy as np
import polars as pl
import pytest
import torch

import dgl_gt_datasets as datasets
from dgl_gt._runtime.dgl_import import without_version_check
from dgl_gt_datasets.tables import find_rows, read_molecules

with without_version_check():
    from ogb.utils import smiles2graph
    from ogb.utils.features import get_atom_feature_dims, get_bond_feature_dims

SMILES = ["C/C=C/C(=O)[O-].[Na+]", "N[C@@H](C)C(=O)O", "O", "c1ccccc1C#N", "[CH3]"]


def one_hot(codes, widths):
    return np.hstack([np.eye(width)[column] for column, width in zip(codes.T, widths, strict=True)]).tolist()


def test_atoms_and_bonds_are_those_of_ogb_in_the_order_of_the_table():
    frame = pl.DataFrame({"SMILES": SMILES, "y": [0.5, 1, 2, None, 4]})
    read = read_molecules(frame, label="y")
    assert read.row_ids.gather(read.table_order.numpy()).to_list() == SMILES
    np.testing.assert_array_equal(read.skeleton.labels[read.table_order, 0], frame["y"].to_numpy())
    for text, index in zip(SMILES, read.table_order.tolist(), strict=True):
        graph, expected = read.skeleton[index][0], smiles2graph(text)
        assert graph.ndata["feat"].tolist() == one_hot(expected["node_feat"], get_atom_feature_dims())
        ours = zip(*(end.tolist() for end in graph.edges()), graph.edata["feat"].tolist(), strict=True)
        bonds = one_hot(expected["edge_feat"], get_bond_feature_dims())
        assert sorted(ours) == sorted(zip(*expected["edge_index"].tolist(), bonds, strict=True))
    assert torch.equal(read_molecules(frame.reverse(), label="y").skeleton.features, read.skeleton.features)
    assert torch.equal(find_rows(read, SMILES), read.table_order)


def test_a_scaffold_stays_in_one_part():
    rings = ["c1ccccc1"] * 10 + ["C1CCCCC1"] * 6 + ["C1CC1"] * 2 + ["c1ccncc1", "C1CCC1"]
    frame = pl.DataFrame({"smiles": ["C" * (1 + row) + ring for row, ring in enumerate(rings)], "label": [0, 1] * 10})
    read = read_molecules(frame)
    parts = [sorted(read.table_order.argsort()[rows].tolist()) for rows in vars(read.skeleton.splits[0]).values()]
    assert parts == [list(range(16)), [16, 17], [18, 19]]
    assert not read_molecules(frame.head(10)).skeleton.splits


def test_a_later_file_needs_no_labels(save):
    first = save("mol_id;structure;a;b;split\n007;CC;1;0;train\n7;CO;;1;test\n")
    read = read_molecules(first, smiles="structure", label=["a", "b"])
    encoding = read.fit(torch.arange(1))
    assert (encoding.task, encoding.width, encoding.edge_width) == ("multilabel", 174, 13)
    assert read.row_ids.gather(read.skeleton.splits[0].test.numpy()).to_list() == ["7"]
    assert [column.to_list() for column in read.known_labels(encoding)] == [["1", ""], ["0", "1"]]
    later = read_molecules(save("structure\nCCN\n"), **encoding.read_options)
    data = later.encode(encoding)[0]
    assert (later.row_ids.to_list(), data.labels.shape, data.labelled.any()) == (["CCN"], (1, 2), False)


@pytest.mark.parametrize(
    ("bad", "cause"), [("C1CC", "no SMILES"), ("CC O", "no SMILES"), ("C(C)(C)(C)(C)C", "valence"), (None, "empty")]
)
def test_a_bad_smiles_is_named_by_its_row(bad, cause, capfd):
    frame = pl.DataFrame({"smiles": ["O", "N", bad, "C"], "label": ["a", "b", "c", "b"]})
    with pytest.raises(ValueError, match=f"1 row with no molecule, such as row 3 .*{cause}.*--bad-smiles drop"):
        read_molecules(frame)
    read = read_molecules(frame, bad_smiles="drop")
    assert (read.skeleton.labels[read.table_order].tolist(), capfd.readouterr().err) == ([0, 1, 1], "")


def test_without_rdkit_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(ValueError, match="pip install rdkit"):
        read_molecules(pl.DataFrame({"smiles": ["C"]}))


def test_real_smiles_give_the_published_graphs(real_root):
    frame = pl.read_csv(real_root / "ogb/ogbg_molesol/mapping/mol.csv.gz").head(200)
    read, published = read_molecules(frame.select("smiles")), datasets.load("ogbg-molesol", real_root)
    ours, theirs = read.skeleton.take(read.table_order), published.take(torch.arange(200))
    assert torch.equal(torch.stack(ours.graph.edges()), torch.stack(theirs.graph.edges()))
    assert torch.equal(ours.features, theirs.features) and torch.equal(ours.edge_features, theirs.edge_features)
