"""Synthetic node and edge tables of the size of snap-patents: 2.9M nodes, 14M edges and 269 features.

Run as ``python benchmarks/patents_like.py FOLDER [--scale 0.1] [--width 32] [--list-column]``.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NODES, EDGES, FEATURES, CLASSES = 2_923_922, 13_975_788, 269, 5
NODES_PER_PART, EDGES_PER_PART = 100_000, 2_000_000
FIRST_ID = 3_000_000
HOMOPHILY = 0.7  # the share of edges drawn within a class
SIGNAL = 0.08  # the spread of the class means, against noise of 1


def write_patents_like(
    folder: str | os.PathLike[str],
    scale: float = 1.0,
    *,
    width: int = FEATURES,
    list_column: bool = False,
    seed: int = 0,
) -> tuple[Path, Path]:
    """Write Parquet parts to ``folder/nodes`` and ``folder/edges``, and return those two folders.

    Nodes have the columns id, label (0 to 4) and ``width`` features: f0, f1, ... or with ``list_column`` one list.
    Edges have source and target. Both degrees follow a power law. A node's features are a weak sign of its class, and
    most of its neighbours share the class, so a model that reads the graph beats one that does not.
    """
    num_nodes, num_edges = round(NODES * scale), round(EDGES * scale)
    if num_nodes < CLASSES:
        raise ValueError(f"scale must give at least {CLASSES} nodes, got {scale}. For a tenth of the size, pass 0.1.")
    nodes, edges = Path(folder, "nodes"), Path(folder, "edges")
    for table in (nodes, edges):
        table.mkdir(parents=True, exist_ok=True)
        for stale in table.glob("patents-like-*.parquet"):
            stale.unlink()

    rng = np.random.default_rng(seed)
    # Rank r has the class r % CLASSES. Low ranks are the hubs, and ids say nothing of ranks.
    ranks = rng.permutation(num_nodes)
    ids = FIRST_ID + ranks.argsort()
    means = SIGNAL * rng.standard_normal((CLASSES, width), np.float32)
    for part, start in enumerate(range(0, num_nodes, NODES_PER_PART)):
        own = ranks[start : start + NODES_PER_PART]
        x = rng.standard_normal((len(own), width), np.float32) + means[own % CLASSES]
        if list_column:
            features = {"features": pa.ListArray.from_arrays(np.arange(len(x) + 1) * width, x.ravel())}
        else:
            features = {f"f{place}": column for place, column in enumerate(x.T.copy())}
        _write_part(nodes, part, {"id": ids[own], "label": own % CLASSES, **features})

    citing = rng.permutation(num_nodes)  # who cites much is not who is cited much
    for part, start in enumerate(range(0, num_edges, EDGES_PER_PART)):
        size = min(EDGES_PER_PART, num_edges - start)
        source = citing[_power_law(rng, num_nodes, size, exponent=4.0)]
        classes = np.where(rng.random(size) < HOMOPHILY, source % CLASSES, rng.integers(CLASSES, size=size))
        target = _power_law(rng, num_nodes // CLASSES, size, exponent=3.0) * CLASSES + classes
        _write_part(edges, part, {"source": ids[source], "target": ids[target]})
    return nodes, edges


def _power_law(rng: np.random.Generator, ranks: int, size: int, exponent: float) -> np.ndarray:
    """Ranks drawn so that the share of them that comes up k times falls as ``k ** -exponent``."""
    return (ranks * rng.random(size) ** ((exponent - 1) / (exponent - 2))).astype(np.int64)


def _write_part(folder: Path, part: int, columns: dict[str, np.ndarray]) -> None:
    pq.write_table(pa.table(columns), folder / f"patents-like-{part:04}.parquet", use_dictionary=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--width", type=int, default=FEATURES)
    parser.add_argument("--list-column", action="store_true")
    options = parser.parse_args()
    print(
        *write_patents_like(options.folder, options.scale, width=options.width, list_column=options.list_column),
        sep="\n",
    )
