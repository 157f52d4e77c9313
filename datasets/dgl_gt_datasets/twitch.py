"""Twitch friendship graphs, one a language. All share one feature space, so a model can move between them."""

import json
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from dgl_gt import Dataset
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets.arrays import both_ways, check_range, class_indices, dataset_of
from dgl_gt_datasets.downloads import fetch, locate
from dgl_gt_datasets.linkx_files import CITATION, published_splits, remote
from dgl_gt_datasets.reading import reading

LANGUAGES = ("DE", "ENGB", "ES", "FR", "PTBR", "RU", "TW")
NUM_FEATURES = 3170


def load_twitch(language: str, name: str, root: Path, features: bool) -> Dataset:
    """Whether a streamer uses mature language, from friendships and a bag of games, places and habits."""
    targets, edges, bags = (
        remote(f"twitch/{language}/musae_{language}_{file}") for file in ("target.csv", "edges.csv", "features.json")
    )
    download = not locate(root, targets).exists()
    mature = _read_targets(fetch(root, targets, _read_targets))
    nodes = len(mature)
    source, target = _read_edges(fetch(root, edges, lambda path: _read_edges(path, nodes)), nodes)
    x = _read_features(fetch(root, bags, lambda path: _read_features(path, nodes)), nodes) if features else None
    return dataset_of(
        class_indices(mature, ("not mature", "mature")),
        name,
        make_graph(source, target, nodes),
        x,
        directed=False,
        metric="roc-auc",
        citation=f"Rozemberczki et al. 2021, Multi-scale attributed node embedding; {CITATION}",
        splits=published_splits(name, root, nodes, download=download),
    )


def read_columns(path: Path | IO[bytes], types: dict[str, str]) -> list[np.ndarray]:
    """These columns of a CSV file, each of its Arrow type."""
    import pyarrow.csv

    options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[])
    table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False), convert_options=options)
    return [column.to_numpy() for column in table.columns]


def _read_targets(path: Path) -> np.ndarray:
    with reading(path):
        ids, mature = read_columns(path, {"new_id": "int64", "mature": "bool"})
        distinct, first = np.unique(ids, return_index=True)  # the French file repeats some rows
        if not len(ids):
            raise ValueError("it lists no node")
        check_range(ids, 0, len(distinct) - 1, "the values of new_id")
    return mature[first]


def _read_edges(path: Path, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    with reading(path):
        return both_ways(np.stack(read_columns(path, {"from": "int64", "to": "int64"}), axis=1), nodes)


def _read_features(path: Path, nodes: int) -> Tensor:
    with reading(path):
        return bags_of_words(json.loads(path.read_bytes()), nodes, NUM_FEATURES)


def bags_of_words(bags: dict[str, list[int]], nodes: int, width: int) -> Tensor:
    """``[nodes, width]``, with 1 for each word that a node lists."""
    features = np.zeros((nodes, width), dtype=np.float32)
    for node, bag in bags.items():
        if int(node) < 0 or not all(type(word) is int and 0 <= word < width for word in bag):
            raise ValueError(f"node {node} must be 0 or more, with feature ids from 0 to {width - 1}")
        if int(node) < nodes:  # as in LINKX's own loader, entries past the last node are dropped
            features[int(node), bag] = 1
    return torch.from_numpy(features)
