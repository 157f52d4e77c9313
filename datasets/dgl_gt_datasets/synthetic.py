"""Sets that need no download."""

import numpy as np

from dgl_gt import Dataset
from dgl_gt.data.strata import generator
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets.arrays import both_ways, class_indices, dataset_of, dense_features


def load_digits(neighbors: int = 10) -> Dataset:
    """scikit-learn's 1,797 images of digits, each joined to its nearest ``neighbors``. Features: 64 pixels, 0 to 1."""
    import sklearn.datasets
    from scipy.spatial.distance import cdist

    pixels, digits = sklearn.datasets.load_digits(return_X_y=True)
    nodes = len(pixels)
    if not 1 <= neighbors < nodes:
        raise ValueError(f"neighbors must be from 1 to {nodes - 1}, got {neighbors}.")
    # Distances are whole numbers with many ties. A stable sort breaks them the same way on every machine.
    distances = cdist(pixels, pixels, "sqeuclidean").astype(np.uint16)
    np.fill_diagonal(distances, np.iinfo(np.uint16).max)
    nearest = distances.argsort(axis=1, kind="stable")[:, :neighbors]
    edges = np.stack([np.repeat(np.arange(nodes), neighbors), nearest.reshape(-1)], axis=1)
    return dataset_of(
        class_indices(digits),
        "digits",
        make_graph(*both_ways(edges, nodes), nodes),
        dense_features(pixels / 16, nodes),
        directed=False,
        citation="Alpaydin and Kaynak 1998, Optical Recognition of Handwritten Digits (UCI), bundled with scikit-learn",
    )


def load_threads(num_graphs: int = 400, seed: int = 0) -> Dataset:
    """Generated reply graphs with no features, a stand-in for REDDIT-BINARY. Half are of each class.

    In a discussion, users answer the opening post or each other. In a question-and-answer thread, most talk to one
    of a few experts. Both classes have the same distribution of node and edge counts, so only the shape tells.
    """
    if num_graphs < 2:
        raise ValueError(f"num_graphs must be 2 or more, got {num_graphs}.")
    rng = generator(seed, "threads")
    kinds = rng.permutation(num_graphs) % 2
    sizes = rng.lognormal(np.log(80), 0.7, num_graphs).clip(12, 1000).astype(np.int64)
    starts, nodes = sizes.cumsum() - sizes, int(sizes.sum())
    edges = [start + _replies(size, bool(kind), rng) for start, size, kind in zip(starts, sizes, kinds, strict=True)]
    graph = make_graph(*both_ways(np.concatenate(edges), nodes), nodes, sizes=sizes)
    labels = class_indices(kinds, ("discussion", "question-answer"))
    return dataset_of(labels, "synthetic-threads", graph, None, level="graph", directed=False)


def _replies(users: int, has_experts: bool, rng: np.random.Generator) -> np.ndarray:
    """``[E, 2]``: every user but the first answers an earlier one, and about one in seven writes again."""
    authors = np.concatenate([np.arange(1, users), rng.integers(1, users, users // 7)])
    hubs, pull = (rng.integers(2, 5), rng.uniform(0.6, 0.95)) if has_experts else (1, rng.uniform(0.15, 0.6))
    to_hub = rng.random(len(authors)) < pull
    answered = rng.integers(np.where(to_hub, np.minimum(authors, hubs), authors))
    return rng.permutation(users)[np.stack([authors, answered], axis=1)]  # a node's index must not give its role away
