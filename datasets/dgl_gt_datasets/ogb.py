"""Open Graph Benchmark sets: ogbn-arxiv, the paper graph of ogbn-mag, and the molecules.

Addresses, tasks, metrics and categories come from the ``ogb`` package. Its readers are not called: they print,
always read the features, and take files of different lengths without complaint.
"""

import csv
import functools
import importlib.resources
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.dgl_import import without_version_check
from dgl_gt.data.dataset import Metric
from dgl_gt.data.labels import Labels, amounts_of, columns_of
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets.arrays import (
    check_range,
    check_rows,
    checked_split,
    class_indices,
    dataset_of,
    dense_features,
    one_hot,
)
from dgl_gt_datasets.chemistry import atom_widths, bond_widths, molecule_graph
from dgl_gt_datasets.downloads import Remote, fetch, locate
from dgl_gt_datasets.reading import Bundle, check_zip, parse_numbers, reading

CITATION = "Hu et al. 2020, Open Graph Benchmark: Datasets for machine learning on graphs"
NODE_SETS = ("ogbn-arxiv", "ogbn-mag")
_MOST_ATOMS = 100_000  # without features no other file bounds a damaged count
_METRICS: dict[str, Metric] = {"acc": "accuracy", "rocauc": "roc-auc", "ap": "average-precision", "rmse": "rmse"}


@functools.cache
def metadata() -> dict[str, dict[str, str]]:
    """The columns of the package's ``master.csv`` files, by the set's name."""
    with without_version_check():
        package = importlib.resources.files("ogb")
    sets: dict[str, dict[str, str]] = {}
    for level in ("nodeproppred", "graphproppred"):
        rows = list(csv.DictReader((package / level / "master.csv").read_text(encoding="utf-8").splitlines()))
        sets |= {name: {row[""]: row[name] for row in rows} for name in rows[0] if name}
    return sets


def molecule_sets() -> list[str]:
    """The names ``ogbg-mol*``."""
    return [name for name, facts in metadata().items() if facts.get("data type") == "mol"]


def _remote(name: str) -> Remote:
    facts = metadata()[name]
    return Remote(f"ogb/{facts['download_name']}.zip", facts["url"].replace("http://", "https://"))


def find_local(name: str, root: Path) -> Path | None:
    """The folder that the ``ogb`` package unpacks, or else the published zip file, if either is there."""
    folder, archive = root / "ogb" / name.replace("-", "_"), locate(root, _remote(name))
    return folder if (folder / "raw").is_dir() else archive if archive.exists() else None


def open_set(name: str, root: Path) -> Bundle:
    """The set's files, downloaded if needed."""
    return Bundle(find_local(name, root) or fetch(root, _remote(name), check_zip))


def read_citations(files: Bundle, nodes: int, folder: str = "raw") -> DGLGraph:
    """The graph with an edge from each paper to every paper that it cites."""
    counts = _counts(files, f"{folder}/num-edge-list.csv.gz", 1)
    with files.open(f"{folder}/edge.csv.gz") as text:
        edges = parse_numbers(text, np.int64, 2)
        check_rows(edges, int(counts[0]), "edges in num-edge-list.csv.gz")
        check_range(edges, 0, nodes - 1, "node ids")
    return make_graph(edges[:, 0], edges[:, 1], nodes)


def count_nodes(files: Bundle) -> int:
    """The node count of a set with one graph and one kind of node."""
    return int(_counts(files, "raw/num-node-list.csv.gz", 1)[0])


def read_features(files: Bundle, nodes: int, folder: str = "raw") -> Tensor:
    """The papers' word embeddings."""
    with files.open(_feature_file(files, folder)) as text:
        return dense_features(parse_numbers(text, np.float32), nodes)


def load_papers(name: str, root: Path, features: bool) -> Dataset:
    """``ogbn-arxiv``, or the papers and citations of ``ogbn-mag``."""
    files, facts = open_set(name, root), metadata()[name]
    mag = facts["is hetero"] == "True"
    nodes = _count_papers(files) if mag else count_nodes(files)
    x = read_features(files, nodes, "raw/node-feat/paper" if mag else "raw") if features else None
    names = _class_names(files, "labelidx2venuename" if mag else "labelidx2arxivcategeory", int(facts["num classes"]))
    with files.open(f"raw/{'node-label/paper/' if mag else ''}node-label.csv.gz") as text:
        labels = class_indices(parse_numbers(text, np.float64, 1), names)
        check_rows(labels.values, nodes, "nodes")
    graph = read_citations(files, nodes, "raw/relations/paper___cites___paper" if mag else "raw")
    return dataset_of(labels, name, graph, x, directed=True, **_benchmark(files, facts, nodes, "/paper" * mag))


def load_molecules(name: str, root: Path, features: bool) -> Dataset:
    """An ``ogbg-mol*`` set, with the nine atom categories and the three bond categories one-hot."""
    files, facts = open_set(name, root), metadata()[name]
    sizes = _counts(files, "raw/num-node-list.csv.gz", most=_MOST_ATOMS)
    counts, nodes = _counts(files, "raw/num-edge-list.csv.gz", len(sizes)), int(sizes.sum())
    with files.open("raw/edge.csv.gz") as text:
        edges = parse_numbers(text, np.int64, 2)  # ids count from 0 in each molecule
        check_rows(edges, int(counts.sum()), "edges in num-edge-list.csv.gz")
        if (outside := ((edges < 0) | (edges >= np.repeat(sizes, counts)[:, None])).any(1)).any():
            raise ValueError(f"row {outside.argmax() + 1} has {edges[outside][0].tolist()}, outside its molecule")
    edges += np.repeat(sizes.cumsum() - sizes, counts)[:, None]
    graph, origins = molecule_graph(edges, sizes)
    x = _one_hot(files, _feature_file(files, "raw"), atom_widths(), nodes, "nodes") if features else None
    fields = _benchmark(files, facts, len(sizes))
    if features and (bonds := "raw/edge-feat.csv.gz") in files:
        fields["edge_features"] = _one_hot(files, bonds, bond_widths(), len(edges), "edges")[origins]
    return dataset_of(
        _molecule_labels(files, facts, len(sizes)), name, graph, x, level="graph", directed=False, **fields
    )


def _counts(files: Bundle, name: str, graphs: int | None = None, most: int = 2**40) -> np.ndarray:
    with files.open(name) as text:
        counts = parse_numbers(text, np.int64, 1)[:, 0]
        check_rows(counts, graphs or max(len(counts), 1), "graphs")
        check_range(counts, 0, most, "counts")
    return counts


def _count_papers(files: Bundle) -> int:
    with files.open("raw/num-node-dict.csv.gz") as text:
        return int(next(csv.DictReader(text.decode().splitlines()))["paper"])


def _feature_file(files: Bundle, folder: str) -> str:
    if (name := f"{folder}/node-feat.csv.gz") not in files:
        raise FileNotFoundError(
            f"{files.path} lacks the features, {name}. Load it with features=False (--no-features), or add the file."
        )
    return name


def _one_hot(files: Bundle, name: str, widths: list[int], rows: int, what: str) -> Tensor:
    with files.open(name) as text:
        codes = parse_numbers(text, np.int64, len(widths))
        check_rows(codes, rows, what)
        return one_hot(codes, widths)


def _molecule_labels(files: Bundle, facts: dict[str, str], graphs: int) -> Labels:
    tasks, names = int(facts["num tasks"]), []
    if (table := "mapping/mol.csv.gz") in files:
        with files.open(table) as text:
            header = next(csv.reader([text.partition(b"\n")[0].decode()]))
        names = [column for column in header if column not in ("smiles", "mol_id")]
    with files.open("raw/graph-label.csv.gz") as text:
        values = parse_numbers(text, np.float32, tasks)
        check_rows(values, graphs, "graphs")
        if facts["task type"] != "regression" and tasks == 1:
            return class_indices(values, ("negative", "positive"))
        labels = amounts_of(columns_of(values), "regression" if facts["task type"] == "regression" else "multilabel")
    return replace(labels, names=tuple(names)) if len(names) == tasks else labels


def _class_names(files: Bundle, table: str, classes: int) -> list[str]:
    """The names in a mapping file, which is optional. A class that it lacks is named by its number."""
    known = {}
    if (name := f"mapping/{table}.csv.gz") in files:
        with files.open(name) as text:
            known = {row[0]: row[1] for row in csv.reader(text.decode().splitlines()) if row}
    return [known.get(str(index), str(index)) for index in range(classes)]


def _benchmark(files: Bundle, facts: dict[str, str], rows: int, subfolder: str = "") -> dict[str, Any]:
    """The published split, the metric and the citation."""
    folder, parts = f"split/{facts['split']}{subfolder}", []
    for part in ("train", "valid", "test"):
        with files.open(f"{folder}/{part}.csv.gz") as text:
            parts.append(parse_numbers(text, np.int64, 1))
    with reading(files.path / folder):
        return {"splits": (checked_split(parts, rows),), "metric": _METRICS[facts["eval metric"]], "citation": CITATION}
