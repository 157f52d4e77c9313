import numpy as np
import pytest
import torch

import dgl_gt_datasets as datasets
from dgl_gt._runtime.dgl_import import without_version_check

with without_version_check():
    from ogb.io.read_graph_raw import read_csv_graph_raw
    from ogb.utils.features import get_atom_feature_dims, get_bond_feature_dims


@pytest.mark.parametrize("place", ["ogbn_arxiv", "arxiv.zip"])
def test_arxiv_and_its_years(tmp_path, write, arxiv_files, edges_of, place):
    write(tmp_path / "ogb" / place, arxiv_files)
    subjects, years = datasets.load("ogbn-arxiv", tmp_path), datasets.load("arXiv-year", tmp_path)
    for data in (subjects, years):
        assert edges_of(data) == [(1, 0), (2, 0), (3, 2)]
        assert data.features.tolist() == [[0.5, 1], [-1, 2], [0, 3], [0.25, 4], [8, 5]]
        assert data.directed
    assert (subjects.labels.tolist(), subjects.num_classes) == ([0, 39, 2, 2, 1], 40)
    assert [part.tolist() for part in vars(subjects.splits[0]).values()] == [[0, 3, 2], [4], [1]]
    assert years.labels.tolist() == [0, 4, 2, 1, 3]


def test_missing_features_point_to_the_option(tmp_path, write, arxiv_files):
    del arxiv_files["raw/node-feat.csv.gz"]
    write(tmp_path / "ogb/ogbn_arxiv", arxiv_files)
    with pytest.raises(FileNotFoundError, match=r"node-feat\.csv\.gz.*features=False"):
        datasets.load("arxiv-year", tmp_path)
    assert torch.equal(datasets.load("arxiv-year", tmp_path, features=False).features, torch.ones(5, 1))


def test_mag_keeps_only_papers_and_citations(tmp_path, write, edges_of):
    files = {
        "raw/num-node-dict.csv.gz": "author,field_of_study,institution,paper\n9,8,7,3\n",
        "raw/relations/paper___cites___paper/edge.csv.gz": "2,0\n",
        "raw/relations/paper___cites___paper/num-edge-list.csv.gz": "1\n",
        "raw/relations/author___writes___paper/edge.csv.gz": "8,1\n",
        "raw/node-feat/paper/node-feat.csv.gz": "1.5\n2.5\n3.5\n",
        "raw/node-label/paper/node-label.csv.gz": "348\n0\n1\n",
        "mapping/labelidx2venuename.csv.gz": 'label idx,venue name\n0,"one, two"\n',
        **{f"split/time/paper/{part}.csv.gz": f"{row}\n" for row, part in enumerate(("test", "valid", "train"))},
    }
    write(tmp_path / "ogb/mag.zip", files)
    data = datasets.load("ogbn-mag", tmp_path)
    assert (edges_of(data), data.features.tolist()) == ([(2, 0)], [[1.5], [2.5], [3.5]])
    assert (data.labels.tolist(), data.num_classes, data.class_names[:2]) == ([348, 0, 1], 349, ("one, two", "1"))
    assert data.splits[0].train.tolist() == [2]


def test_molecules_with_missing_labels(tmp_path, write, molecule_files, edges_of):
    write(tmp_path / "ogb/clintox.zip", molecule_files)
    data = datasets.load("ogbg-molclintox", tmp_path)
    assert (data.task, data.metric, data.class_names) == ("multilabel", "roc-auc", ("approved", "toxic, in trials"))
    np.testing.assert_array_equal(data.labels, [[1, np.nan], [np.nan, np.nan], [0, 1]])
    assert edges_of(data) == [(0, 1), (1, 0), (3, 4), (4, 3)]


@pytest.mark.parametrize("name", ["ogbg-molbace", "ogbg-molesol"])
def test_molecules_match_the_ogb_reader(real_root, edges_of, name):
    data = datasets.load(name, real_root)
    graphs = read_csv_graph_raw(str(real_root / "ogb" / name.replace("-", "_") / "raw"), add_inverse_edge=True)
    sizes = [graph["num_nodes"] for graph in graphs]
    edges = np.hstack([graph["edge_index"] + at for graph, at in zip(graphs, np.cumsum([0, *sizes]), strict=False)])
    assert data.graph.batch_num_nodes().tolist() == sizes
    assert edges_of(data) == sorted(map(tuple, edges.T.tolist()))
    atoms = np.vstack([graph["node_feat"] for graph in graphs])
    one_hot = [np.eye(width)[column] for column, width in zip(atoms.T, get_atom_feature_dims(), strict=True)]
    np.testing.assert_array_equal(data.features, np.hstack(one_hot))
    bonds = np.vstack([graph["edge_feat"] for graph in graphs])[np.lexsort(edges[::-1])]
    one_hot = [np.eye(width)[column] for column, width in zip(bonds.T, get_bond_feature_dims(), strict=True)]
    np.testing.assert_array_equal(data.edge_features, np.hstack(one_hot))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("raw/edge.csv.gz", "0,2\n0,1\n", r"edge\.csv\.gz: row 1 has \[0, 2\], outside its molecule"),
        ("raw/edge.csv.gz", "0,1\n", r"edge\.csv\.gz: there are 1 rows for 2 edges"),
        ("raw/num-edge-list.csv.gz", "1\n1\n", r"num-edge-list\.csv\.gz: there are 2 rows for 3 graphs"),
        ("raw/num-node-list.csv.gz", "2\n-1\n2\n", r"num-node-list\.csv\.gz: .* row 2 has -1"),
        ("raw/num-node-list.csv.gz", "2\n999999999\n2\n", r"num-node-list\.csv\.gz: .* row 2 has 999999999"),
        ("raw/node-feat.csv.gz", "119,0,4,5,2,0,2,0,1\n" * 5, r"node-feat\.csv\.gz: .* 0 to 118, but row 1 has 119"),
        ("raw/graph-label.csv.gz", "1,0\n", r"graph-label\.csv\.gz: there are 1 rows for 3 graphs"),
        ("split/scaffold/test.csv.gz", "2\n", "scaffold: .* index 2 occurs 2 times"),
        ("split/scaffold/test.csv.gz", "3\n", "scaffold: .* from 0 to 2, but row 1 has 3"),
    ],
)
def test_damage_is_named(tmp_path, write, molecule_files, file, text, message):
    write(tmp_path / "ogb/ogbg_molclintox", molecule_files | {file: text})
    with pytest.raises(ValueError, match=message):
        datasets.load("ogbg-molclintox", tmp_path)
