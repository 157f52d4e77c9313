import numpy as np
import polars as pl
import pytest

import dgl_gt_datasets as datasets


@pytest.fixture(scope="session")
def digits():
    return datasets.load("digits")


@pytest.fixture(scope="session")
def frames():
    """Tables whose label shows in a node's own columns. Half of the labels are missing, and one class is rare."""
    rng, count = np.random.default_rng(0), 600
    kind = np.where(np.arange(count) < 16, 2, rng.integers(2, size=count))
    ids = ["007", "7", "NA", "9007199254740993", *(f"n{i}" for i in range(4, count))]
    names = np.array(["Cat", "dog", "=eel"])[kind].tolist()
    nodes = pl.DataFrame(
        {
            "id": ids,
            "size": kind + 0.15 * rng.normal(size=count),
            "colour": rng.choice(["red", "green"], count),
            "label": [name if i % 2 else None for i, name in enumerate(names)],
        }
    )
    edges = pl.DataFrame({"source": rng.choice(ids, 2400), "target": rng.choice(ids, 2400)})
    return nodes, edges, dict(zip(ids, names, strict=True))
