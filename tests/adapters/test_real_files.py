import numpy as np
import pytest
import torch

import dgl_gt_datasets as datasets

COUNTS = {  # graphs, nodes, stored edges, features, published splits, directed
    "reddit-binary": (2000, 859_254, 1_991_016, 1, 0, False),
    "mutag": (188, 3371, 7442, 7, 0, False),
    "proteins": (1113, 43_471, 162_088, 4, 0, False),
    "imdb-binary": (1000, 19_773, 386_124, 1, 0, False),
    "enzymes": (600, 19_580, 74_564, 21, 0, False),
    "fingerprint": (2800, 15_167, 24_756, 2, 0, False),
    "cuneiform": (267, 5680, 23_922, 10, 0, False),
    "ogbn-arxiv": (1, 169_343, 1_166_243, 1, 1, True),
    "arxiv-year": (1, 169_343, 1_166_243, 1, 5, True),
    "ogbg-molbace": (1513, 51_577, 111_536, 174, 1, False),
    "ogbg-molesol": (1128, 14_991, 30_856, 174, 1, False),
    "reed98": (1, 962, 37_624, 745, 0, False),
    "amherst41": (1, 2235, 181_908, 1193, 0, False),
    "facebook-pages": (1, 22_470, 2 * 170_823, 4714, 0, False),
    "twitch-de": (1, 9498, 2 * 153_138, 3170, 5, False),
    "twitch-ptbr": (1, 1912, 2 * 31_299, 3170, 0, False),
    "texas": (1, 183, 492, 1703, None, True),
    "chameleon-directed": (1, 2277, 36_101, 2325, 10, True),
    "squirrel-directed": (1, 5201, 217_073, 2089, 10, True),
    "squirrel-filtered": (1, 2223, 2 * 46_998, 2089, 10, False),
    "actor": (1, 7600, 2 * 26_659, 932, 10, False),
    "minesweeper": (1, 10_000, 2 * 39_402, 7, 10, False),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(real_root, name):
    data = datasets.load(name, real_root, features="arxiv" not in name)
    graph = data.graph
    sizes = (graph.batch_size, graph.num_nodes(), graph.num_edges(), data.features.shape[1])
    splits = len(data.splits) if isinstance(data.splits, tuple) else None  # None: their file is not in the root
    assert (*sizes, splits, data.directed) == COUNTS[name]
    assert data.features.dtype == torch.float32 and data.features.isfinite().all()
    assert len(data.class_names) == data.num_classes and data.citation


def test_arxiv_year_classes(real_root):
    data = datasets.load("arxiv-year", real_root, features=False)
    assert data.labels.bincount().tolist() == [31_971, 21_189, 37_781, 29_799, 48_603]
    assert data.class_names == ("before 2014", "2014 to 2015", "2016 to 2017", "2018", "from 2019")


@pytest.mark.parametrize(("name", "unlabelled"), [("reed98", 97), ("amherst41", 203)])
def test_unlabelled_students(real_root, name, unlabelled):
    assert (~datasets.load(name, real_root).labelled).sum() == unlabelled


def test_isolated_nodes_and_empty_graphs_are_kept(real_root):
    assert (datasets.load("enzymes", real_root).graph.in_degrees() == 0).sum() == 106
    assert (datasets.load("fingerprint", real_root).graph.batch_num_nodes() == 0).sum() == 651


def test_twitch_labels_follow_new_id(real_root):
    rows = np.loadtxt(real_root / "linkx/twitch/PTBR/musae_PTBR_target.csv", dtype=str, delimiter=",", skiprows=1)
    labels = datasets.load("twitch-ptbr", real_root, features=False).labels
    assert labels[rows[:, 5].astype(int)].tolist() == (rows[:, 2] == "True").tolist()
