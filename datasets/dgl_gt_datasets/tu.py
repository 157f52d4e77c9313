"""The TUDataset collection of graph-level sets, https://chrsmrrs.github.io/datasets."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dgl_gt import Dataset
from dgl_gt.data.labels import Labels, amounts_of, columns_of, encode_labels
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets.arrays import check_range, check_rows, dataset_of, dense_features, is_symmetric, one_hot
from dgl_gt_datasets.downloads import Remote, fetch
from dgl_gt_datasets.reading import Bundle, check_zip, parse_numbers

CITATION = "Morris et al. 2020, TUDataset: A collection of benchmark datasets for learning with graphs"

# The server's spelling of the common sets. Any other loads as "tu:NAME".
SETS = (
    *("AIDS", "BZR", "COX2", "DHFR", "FRANKENSTEIN", "MUTAG", "Mutagenicity", "NCI1", "NCI109", "QM9", "ZINC_full"),
    *("PTC_FM", "PTC_FR", "PTC_MM", "PTC_MR", "DD", "ENZYMES", "PROTEINS", "PROTEINS_full"),
    *("COIL-DEL", "COIL-RAG", "Cuneiform", "Fingerprint", "Letter-high", "Letter-low", "Letter-med", "MSRC_21"),
    *("COLLAB", "IMDB-BINARY", "IMDB-MULTI", "REDDIT-BINARY", "REDDIT-MULTI-5K", "REDDIT-MULTI-12K"),
    *("deezer_ego_nets", "github_stargazers", "reddit_threads", "twitch_egos", "Synthie"),
)


def local_sets(root: Path) -> list[str]:
    """The sets that lie under ``root``, as a zip file or a folder."""
    paths = sorted((root / "tu").glob("[!.]*"))
    return [path.name.removesuffix(".zip") for path in paths if path.suffix == ".zip" or path.is_dir()]


def load_tu(stem: str, name: str, root: Path, features: bool) -> Dataset:
    """Load ``tu/STEM/`` or ``tu/STEM.zip``. Edge rows are kept as stored."""
    if not re.fullmatch(r"\w[\w. -]*", stem):
        raise ValueError(f"{stem!r} is not the name of a TU set. Spell it as the collection does: 'tu:PTC_MR'.")
    files = _find(stem, root)
    labels = _labels(files, stem)
    with files.open(f"{stem}_graph_indicator.txt") as text:
        owners = parse_numbers(text, np.int64, 1)[:, 0]
        if not len(owners):
            raise ValueError("it lists no node")
        check_range(owners, 1, len(labels.values), "graph ids, one for each row of the graph labels,")
    nodes = len(owners)
    order = owners.argsort(kind="stable") if (np.diff(owners) < 0).any() else None
    with files.open(f"{stem}_A.txt") as text:
        edges = parse_numbers(text, np.int64, 2)
        check_range(edges, 1, nodes, "node ids, one for each row of the graph indicator,")
        edges -= 1
        if len(crossing := np.flatnonzero(owners[edges[:, 0]] != owners[edges[:, 1]])):
            row = crossing[0]
            raise ValueError(f"the edge in row {row + 1} joins two graphs, {owners[edges[row]].tolist()}")
    by_graph = owners[edges[:, 0]].argsort(kind="stable")
    if order is not None:
        edges = order.argsort()[edges]
    source, target = edges[by_graph].T
    graph = make_graph(source, target, nodes, sizes=np.bincount(owners - 1, minlength=len(labels.values)))
    x, e = (_features(files, stem, *each) if features else None for each in (("node", nodes), ("edge", len(edges))))
    x, e = x if x is None or order is None else x[order], e if e is None else e[by_graph]
    directed = not is_symmetric(graph)
    return dataset_of(labels, name, graph, x, level="graph", directed=directed, citation=CITATION, edge_features=e)


def _find(stem: str, root: Path) -> Bundle:
    folder = root / "tu" / stem
    for place in (folder, folder / "raw", folder / stem):  # unpacked by hand, by PyG, or into a folder of its name
        if (place / f"{stem}_A.txt").is_file():
            return Bundle(place)
    remote = Remote(f"tu/{stem}.zip", f"https://www.chrsmrrs.com/graphkerneldatasets/{stem}.zip")
    if any(folder.glob(f"{stem}_*.txt")) and not (root / remote.path).exists():
        return Bundle(folder)  # incomplete: reading it names what is missing
    return Bundle(fetch(root, remote, check_zip))


def _labels(files: Bundle, stem: str) -> Labels:
    classes, targets = f"{stem}_graph_labels.txt", f"{stem}_graph_attributes.txt"
    name = targets if classes not in files and targets in files else classes
    with files.open(name) as text:
        values = parse_numbers(text, np.float64)
        if not len(values):
            raise ValueError("it lists no graph")
        if (empty := np.isnan(values).all(0)).any():
            raise ValueError(f"column {empty.argmax() + 1} is empty, as if every line had a comma too many")
        if name == targets or np.isinf(values).any() or np.nan_to_num(values - np.rint(values)).any():
            return amounts_of(columns_of(values), "regression")
        return encode_labels(columns_of(values), "multilabel" if values.shape[1] > 1 else "multiclass", as_class=["-1"])


def _features(files: Bundle, stem: str, unit: str, rows: int) -> Tensor | None:
    """The attributes of each node or edge, then each column of its labels one-hot."""
    blocks = []
    if rows and (name := f"{stem}_{unit}_attributes.txt") in files:
        with files.open(name) as text:
            blocks.append(dense_features(parse_numbers(text, np.float32), rows, unit))
    if rows and (name := f"{stem}_{unit}_labels.txt") in files:
        with files.open(name) as text:
            codes = parse_numbers(text, np.int64)
            check_rows(codes, rows, f"{unit}s")
            blocks.append(one_hot(codes))
    return torch.cat(blocks, dim=1) if blocks else None
