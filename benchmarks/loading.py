"""Time a first load of REDDIT-BINARY against PyG's TU loader, or of a generated snap-patents file of the real size.

    python benchmarks/loading.py reddit [--root DIR]
    python benchmarks/loading.py patents

Every load runs in a new process on a new folder. Times leave out importing the two libraries.
"""

import argparse
import multiprocessing
import resource
import shutil
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import dgl_gt_datasets as datasets
from dgl_gt.sampling import SAMPLERS, sample_nodes
from dgl_gt_datasets.downloads import data_root

REDDIT = "REDDIT-BINARY"
PATENTS, CITATIONS, FEATURES = 2_923_922, 13_975_788, 269


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def load_ours(archive: Path, root: Path) -> tuple[float, int]:
    (root / "tu").mkdir()
    shutil.copy(archive, root / "tu")
    start = time.perf_counter()
    data = datasets.load(REDDIT, root)
    return time.perf_counter() - start, data.graph.num_edges()


def load_pyg(archive: Path, root: Path) -> tuple[float, int]:
    """PyG starts from unpacked files, so only our time includes decompression."""
    from torch_geometric.datasets import TUDataset

    with zipfile.ZipFile(archive) as packed:
        packed.extractall(root / REDDIT)
    (root / REDDIT / REDDIT).rename(root / REDDIT / "raw")
    start = time.perf_counter()
    data = TUDataset(str(root), REDDIT)
    return time.perf_counter() - start, data.edge_index.shape[1]


def compare_reddit(root: Path, repeats: int) -> None:
    archive = root / "tu" / f"{REDDIT}.zip"
    if not archive.exists():
        sys.exit(f"{archive} is missing. Run `dgl-gt info --dataset reddit-binary` to download it, or pass --root.")
    times: dict[str, list[float]] = {"dgl-gt": [], "PyG": []}
    for _ in range(repeats):
        for library, load in (("dgl-gt", load_ours), ("PyG", load_pyg)):
            with tempfile.TemporaryDirectory() as folder:
                seconds, edges = in_new_process(load, archive, Path(folder))
            times[library].append(seconds)
            print(f"{library:7} {seconds:6.2f} s  {edges:,} edges")
    ours, theirs = map(statistics.median, times.values())
    print(f"median: dgl-gt {ours:.2f} s, PyG {theirs:.2f} s, {theirs / ours:.1f}x")


def write_patents(root: Path) -> None:
    """Random citations and years, and six float64 ones in each row of sparse features."""
    rng = np.random.default_rng(0)
    columns = rng.integers(FEATURES // 6, size=(PATENTS, 6)) + np.arange(6) * (FEATURES // 6)
    rows = (np.ones(columns.size), columns.reshape(-1), np.arange(PATENTS + 1) * 6)
    variables = {
        "edge_index": rng.integers(PATENTS, size=(2, CITATIONS)),
        "node_feat": scipy.sparse.csr_array(rows, shape=(PATENTS, FEATURES)),
        "num_nodes": PATENTS,
        "years": rng.integers(1963, 2000, PATENTS),
    }
    (root / "linkx").mkdir()
    scipy.io.savemat(root / "linkx" / "snap_patents.mat", variables)


def load_patents(root: Path) -> None:
    start = time.perf_counter()
    data = datasets.load("snap-patents", root)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{data.graph.num_nodes():,} nodes, {data.graph.num_edges():,} edges, {data.features.shape[1]} features")
    print(f"load: {seconds:.1f} s, peak memory {peak / 1e9:.1f} GB, of which features {data.features.nbytes / 1e9:.1f}")
    for sampler in SAMPLERS:
        start = time.perf_counter()
        sample_nodes(data, fraction=0.1, sampler=sampler)
        print(f"{sampler} sample of 10%: {time.perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["reddit", "patents"])
    parser.add_argument("--root", help="the data root that holds tu/REDDIT-BINARY.zip")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.case == "reddit":
        compare_reddit(data_root(options.root), options.repeats)
        return
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_patents, Path(folder))
        in_new_process(load_patents, Path(folder))


if __name__ == "__main__":
    main()
