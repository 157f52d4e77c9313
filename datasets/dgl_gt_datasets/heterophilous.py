"""The heterophilous node sets of Platonov et al., each with ten published splits."""

from pathlib import Path

import numpy as np

from dgl_gt import Dataset
from dgl_gt.data.dataset import Metric
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets.arrays import both_ways, checked_split, class_indices, dataset_of, dense_features
from dgl_gt_datasets.downloads import Remote, fetch
from dgl_gt_datasets.reading import check_zip, reading, require_keys

CITATION = "Platonov et al. 2023, A critical look at the evaluation of GNNs under heterophily"
SETS = (
    *("roman-empire", "amazon-ratings", "minesweeper", "tolokers", "questions", "actor", "texas-4-classes"),
    *("chameleon", "chameleon-directed", "chameleon-filtered", "chameleon-filtered-directed"),
    *("squirrel", "squirrel-directed", "squirrel-filtered", "squirrel-filtered-directed"),
)
_MASKS = ("train_masks", "val_masks", "test_masks")


def load_heterophilous(name: str, root: Path, features: bool) -> Dataset:
    """Load ``heterophilous/NAME.npz``. Two-class sets are scored by ROC-AUC."""
    file = f"{name.replace('-', '_')}.npz"
    url = f"https://github.com/yandex-research/heterophilous-graphs/raw/main/data/{file}"
    path, directed = fetch(root, Remote(f"heterophilous/{file}", url), check_zip), name.endswith("-directed")
    with reading(path), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
        require_keys(arrays.files, ["node_labels", "edges", *_MASKS, *(["node_features"] if features else [])])
        labels, edges = class_indices(arrays["node_labels"]), arrays["edges"]
        nodes = len(labels.values)
        if edges.ndim != 2 or edges.shape[1] != 2:
            raise ValueError(f"edges must be [E, 2], got {list(edges.shape)}")
        source, target = edges.T if directed else both_ways(edges, nodes)
        graph = make_graph(source, target, nodes)
        x = dense_features(arrays["node_features"], nodes) if features else None
        masks = [arrays[key] for key in _MASKS]
        if any(mask.shape != (len(masks[0]), nodes) for mask in masks):
            raise ValueError(f"the masks must be [splits, {nodes}], got {[list(mask.shape) for mask in masks]}")
        splits = [checked_split([np.flatnonzero(row) for row in rows], nodes) for rows in zip(*masks, strict=True)]
    metric: Metric = "roc-auc" if labels.task == "binary" else "accuracy"
    return dataset_of(labels, name, graph, x, directed=directed, metric=metric, citation=CITATION, splits=tuple(splits))
