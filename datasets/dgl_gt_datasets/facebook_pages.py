"""Verified Facebook pages, joined by mutual likes, with the words of their descriptions."""

import io
import json
from pathlib import Path

import numpy as np
from torch import Tensor

from dgl_gt import Dataset
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets.arrays import both_ways, class_indices, dataset_of, dense_features
from dgl_gt_datasets.downloads import Remote, fetch
from dgl_gt_datasets.reading import Bundle, check_zip, parse_numbers, reading, require_keys
from dgl_gt_datasets.twitch import bags_of_words, read_columns

CITATION = "Rozemberczki et al. 2021, Multi-scale attributed node embedding"
CLASSES = ("company", "tvshow", "politician", "government")
NUM_FEATURES = 4714
_PUBLISHED = Remote("snap/facebook_large.zip", "https://snap.stanford.edu/data/facebook_large.zip")

_Arrays = tuple[np.ndarray, tuple[np.ndarray, np.ndarray], Tensor | None]  # classes, edges, features


def load_pages(name: str, root: Path, features: bool) -> Dataset:
    """Load ``arrays/facebook-pages.npz`` if it is there, and otherwise SNAP's zip file. Loops are left out."""
    if (converted := root / "arrays" / "facebook-pages.npz").exists():
        classes, (u, v), x = _from_arrays(converted, features)
    else:
        classes, (u, v), x = _from_published(Bundle(fetch(root, _PUBLISHED, check_zip)), features)
    graph = make_graph(u[u != v], v[u != v], len(classes))
    return dataset_of(class_indices(classes, CLASSES), name, graph, x, directed=False, citation=CITATION)


def _from_arrays(path: Path, features: bool) -> _Arrays:
    with reading(path), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
        require_keys(arrays.files, ["labels", "edges", *(["features"] if features else [])])
        nodes = len(classes := arrays["labels"])
        x = dense_features(arrays["features"], nodes) if features else None
        return classes, both_ways(arrays["edges"], nodes), x


def _from_published(files: Bundle, features: bool) -> _Arrays:
    with files.open("musae_facebook_target.csv") as text:
        ids, kinds = read_columns(io.BytesIO(text), {"id": "int64", "page_type": "string"})
        if not np.array_equal(np.sort(ids), np.arange(len(ids))) or not set(kinds) <= set(CLASSES):
            raise ValueError(f"it must give each id from 0 up one of the page types {', '.join(CLASSES)}")
        classes = np.array([CLASSES.index(kind) for kind in kinds[ids.argsort()]])
    with files.open("musae_facebook_edges.csv") as text:
        edges = both_ways(parse_numbers(text.partition(b"\n")[2], np.int64, 2), len(ids))
    if not features:
        return classes, edges, None
    with files.open("musae_facebook_features.json") as text:
        return classes, edges, bags_of_words(json.loads(text), len(ids), NUM_FEATURES)
