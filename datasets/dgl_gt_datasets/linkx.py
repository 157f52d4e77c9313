"""The non-homophilous sets of LINKX that come as OGB or MATLAB files."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from dgl_gt import Dataset
from dgl_gt.data.dataset import Metric
from dgl_gt.data.labels import Labels
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets import ogb
from dgl_gt_datasets.arrays import both_ways, check_rows, class_indices, dataset_of, dense_features, one_hot
from dgl_gt_datasets.downloads import fetch, locate
from dgl_gt_datasets.linkx_files import CITATION, published_splits, remote
from dgl_gt_datasets.reading import parse_numbers, read_mat, reading

MAT_SETS = ("snap-patents", "pokec", "genius", "texas", "cornell", "wisconsin")
SCHOOLS = ("Penn94", "Amherst41", "Cornell5", "Johns Hopkins55", "Reed98")


def load_arxiv_year(name: str, root: Path, features: bool) -> Dataset:
    """The citation graph of ogbn-arxiv, labelled by the quintile of each paper's year."""
    download = ogb.find_local("ogbn-arxiv", root) is None
    files = ogb.open_set("ogbn-arxiv", root)
    nodes = ogb.count_nodes(files)
    x = ogb.read_features(files, nodes) if features else None
    with files.open("raw/node_year.csv.gz") as text:
        years = parse_numbers(text, np.int64, 1)
        check_rows(years, nodes, "nodes")
        labels = _year_quintiles(years)
    graph, splits = ogb.read_citations(files, nodes), published_splits(name, root, nodes, download=download)
    return dataset_of(labels, name, graph, x, directed=True, citation=f"{CITATION}; {ogb.CITATION}", splits=splits)


def load_mat(name: str, root: Path, features: bool) -> Dataset:
    """A set in one MATLAB file with ``edge_index``, ``node_feat`` and ``label`` or ``years``."""
    path, download = _fetch_mat(root, f"{name.replace('-', '_')}.mat")
    label_key, directed = "years" if name == "snap-patents" else "label", name != "genius"
    keys: Sequence[str] = ["edge_index", label_key, *(["node_feat"] if features else [])]
    with reading(path):
        variables = read_mat(path, keys)
        labels = (_year_quintiles if label_key == "years" else class_indices)(variables[label_key])
        nodes, edges = len(labels.values), variables.pop("edge_index")
        if edges.ndim != 2 or len(edges) != 2:
            raise ValueError(f"edge_index must be [2, E], got {list(edges.shape)}")
        source, target = edges if directed else both_ways(edges.T, nodes)
        graph = make_graph(source, target, nodes)
        x = dense_features(variables.pop("node_feat"), nodes) if features else None
    splits = published_splits(name, root, nodes, download=download)
    metric: Metric | None = "roc-auc" if name == "genius" else None
    return dataset_of(labels, name, graph, x, directed=directed, metric=metric, citation=CITATION, splits=splits)


def load_facebook(school: str, name: str, root: Path, features: bool) -> Dataset:
    """A Facebook100 friendship graph. The label is the reported gender; the six other attributes are one-hot."""
    path, download = _fetch_mat(root, f"facebook100/{school}.mat")
    with reading(path):
        variables = read_mat(path, ["A", "local_info"])
        adjacency, info = variables["A"], variables["local_info"].astype(np.int64)
        nodes = len(info)
        if adjacency.shape != (nodes, nodes) or info.shape != (nodes, 7):
            raise ValueError(f"A must be [N, N] and local_info [N, 7], got {adjacency.shape} and {info.shape}")
        graph = make_graph(*both_ways(np.stack(adjacency.nonzero(), axis=1), nodes), nodes)
        labels = class_indices(info[:, 1] - 1, ("gender 1", "gender 2"))
    x = one_hot(np.delete(info, 1, axis=1)) if features else None
    citation = f"Traud et al. 2012, Social structure of Facebook networks; {CITATION}"
    splits = published_splits(name, root, nodes, download=download)
    return dataset_of(labels, name, graph, x, directed=False, citation=citation, splits=splits)


def _fetch_mat(root: Path, path: str) -> tuple[Path, bool]:
    """The file, and whether it had to be downloaded."""

    def check(partial: Path) -> None:
        with reading(partial):
            read_mat(partial)

    missing = not locate(root, remote(path)).exists()
    return fetch(root, remote(path), check), missing


def _year_quintiles(years: np.ndarray) -> Labels:
    """Five classes: the number of the graph's quintile thresholds at or below a node's year."""
    years = years.reshape(-1).astype(np.float64)
    thresholds = np.nanquantile(years, [0.2, 0.4, 0.6, 0.8])
    starts = np.ceil(thresholds).astype(int)
    middle = [f"{start}" if end == start + 1 else f"{start} to {end - 1}" for start, end in pairwise(starts)]
    names = [f"before {starts[0]}", *middle, f"from {starts[-1]}"]
    if len(set(starts)) < len(starts):  # so few years that some classes are empty
        names = [f"quintile {number}" for number in range(1, 6)]
    return class_indices(np.where(np.isnan(years), -1, np.searchsorted(thresholds, years, side="right")), names)
