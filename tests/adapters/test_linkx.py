from fractions import Fraction

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import dgl_gt_datasets as datasets

EDGES = np.array([[1, 2, 3], [0, 0, 2]])
FEATURES = np.arange(10.0).reshape(5, 2)


@pytest.fixture
def linkx(tmp_path):
    for folder in ("splits", "facebook100"):
        (tmp_path / "linkx" / folder).mkdir(parents=True)
    return tmp_path / "linkx"


def test_snap_patents(tmp_path, linkx, edges_of):
    variables = {"edge_index": EDGES, "node_feat": scipy.sparse.csc_array(FEATURES), "num_nodes": 5}
    scipy.io.savemat(linkx / "snap_patents.mat", variables | {"years": [1999, 1963, 1980, 1970, 1990]})
    np.save(linkx / "splits/snap-patents-splits.npy", [{"train": np.array([4, 0]), "valid": [1], "test": [2, 3]}])
    data = datasets.load("snap-patents", tmp_path)
    assert (edges_of(data), data.directed) == ([(1, 0), (2, 0), (3, 2)], True)
    assert (data.labels.tolist(), data.features.tolist()) == ([4, 0, 2, 1, 3], FEATURES.tolist())
    assert [part.tolist() for part in vars(data.splits[0]).values()] == [[4, 0], [1], [2, 3]]


@pytest.mark.parametrize(
    ("name", "metric", "edges"), [("pokec", "accuracy", 3), ("genius", "roc-auc", 6), ("cornell", "accuracy", 3)]
)
def test_labelled_mat_files(tmp_path, linkx, name, metric, edges):
    scipy.io.savemat(linkx / f"{name}.mat", {"edge_index": EDGES, "label": [1, -1, 0, 0, 1]})
    data = datasets.load(name, tmp_path, features=False)
    assert (data.labels.tolist(), data.task, data.metric) == ([1, -1, 0, 0, 1], "binary", metric)
    assert (data.graph.num_edges(), data.directed) == (edges, edges == 3)
    with pytest.raises(ValueError, match=rf"{name}\.mat: it lacks 'node_feat'"):
        datasets.load(name, tmp_path)


def test_facebook_zero_is_unlabelled_and_gender_is_no_feature(tmp_path, linkx, edges_of):
    info = np.array([[1, 2, 5, 0, 0, 2008, 9], [1, 0, 5, 0, 0, 2009, 9], [1, 1, 5, 0, 0, 2008, 9]], dtype=np.uint16)
    adjacency = scipy.sparse.csc_array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])
    scipy.io.savemat(linkx / "facebook100/Johns Hopkins55.mat", {"A": adjacency, "local_info": info})
    data = datasets.load("johns-hopkins55", tmp_path)
    assert (data.labels.tolist(), edges_of(data)) == ([1, -1, 0], [(0, 1), (1, 0)])
    assert data.features.tolist() == [[1, 1, 1, 1, 1, 0, 1], [1, 1, 1, 1, 0, 1, 1], [1, 1, 1, 1, 1, 0, 1]]


def test_twitch_orders_nodes_by_new_id_and_drops_repeated_rows(tmp_path, write, twitch_files, edges_of):
    write(tmp_path / "linkx/twitch/FR", twitch_files)
    data = datasets.load("twitch-fr", tmp_path)
    assert (data.labels.tolist(), data.metric, edges_of(data)) == ([0, 0, 1], "roc-auc", [(0, 2), (2, 0)])
    assert (data.features.shape, data.features.nonzero().tolist()) == ((3, 3170), [[1, 0], [2, 4], [2, 3169]])


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("edges.csv", "from,to\n0,3\n", "from 0 to 2, but row 1 has 3"),
        ("target.csv", "new_id,mature\n0,True\n2,False\n", "from 0 to 1, but row 2 has 2"),
        ("target.csv", "id,mature\n0,True\n", "new_id"),
        ("features.json", '{"0": [3170]}', "from 0 to 3169"),
        ("features.json", '{"0": [-1]}', "from 0 to 3169"),
    ],
)
def test_twitch_damage_is_named(tmp_path, write, twitch_files, file, text, cause):
    write(tmp_path / "linkx/twitch/FR", twitch_files | {f"musae_FR_{file}": text})
    with pytest.raises(ValueError, match=f"musae_FR_{file}.*{cause}"):
        datasets.load("twitch-fr", tmp_path)


@pytest.mark.parametrize("tail", [b"\x96" + b"\x7f" * 8, b"Nr\xff\xff\xff\xff"], ids=["huge length", "huge memo index"])
def test_split_file_with_absurd_sizes(tmp_path, linkx, tail):
    scipy.io.savemat(linkx / "texas.mat", {"edge_index": EDGES, "label": [1, 2, 0, 0, 1]})
    with (linkx / "splits/texas-splits.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": (1,)})
        file.write(tail)
    with pytest.raises(ValueError, match=r"texas-splits\.npy"):
        datasets.load("texas", tmp_path, features=False)


def test_split_file_may_hold_only_arrays(tmp_path, linkx):
    scipy.io.savemat(linkx / "texas.mat", {"edge_index": EDGES, "label": [1, 2, 0, 0, 1]})
    np.save(linkx / "splits/texas-splits.npy", [{"train": [Fraction(1)], "valid": [2], "test": [3]}])
    with pytest.raises(ValueError, match=r"texas-splits\.npy: it asks for fractions\.Fraction"):
        datasets.load("texas", tmp_path, features=False)
