"""The figures of docs/transfer.md on molecules and on a graph with several types, under the defaults.

python benchmarks/rich_graphs.py molbace molesol acm many-molecules
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import polars as pl
from sklearn.linear_model import LogisticRegression

import dgl_gt_datasets as datasets
import zoo

ROOT = Path(os.environ.get("DGL_GT_DATA", "data"))


def show(name, scores, seconds=""):
    spread = f" ± {statistics.stdev(scores):.3f}" if len(scores) > 1 else ""
    print(f"| {name} | {statistics.mean(scores):.3f}{spread} | {seconds} |", flush=True)


def trained(name, data, seeds):
    start, runs = time.perf_counter(), [zoo.train(data, seed=seed) for seed in range(seeds)]
    for part in ("val", "test"):
        scores, seconds = [run.metrics[part] for run in runs], (time.perf_counter() - start) / seeds
        show(f"{name}, {part} {runs[0].metrics['metric']}", scores, f"{seconds:.0f} s")
    print(f"| {name}, the blend's shares | {[run.pipeline.blends.get('graph', 0) for run in runs]} | |", flush=True)
    return runs


def acm():
    """Beside logistic regression on the papers' words, with the penalty that validates best."""
    folder = ROOT / "tables" / "acm"
    edges = {"paper:author": folder / "written_by.csv", "paper:subject": folder / "about.csv"}
    runs, scores = (
        trained("acm", datasets.read_tables({"paper": folder / "papers.parquet"}, edges, label="area"), 3),
        [],
    )
    for run in runs:
        x, y = run.data.features.to_dense(), run.data.labels
        train, val, test = ((x[rows].numpy(), y[rows].numpy()) for rows in vars(run.protocol.split).values())
        models = [LogisticRegression(C=weight, max_iter=500).fit(*train) for weight in (0.003, 0.03, 0.3)]
        scores.append(max(models, key=lambda model: model.score(*val)).score(*test))
    show("acm, words alone", scores)


def many_molecules():
    """For its time alone: zinc-12k's molecules, repeated up to 40,000."""
    table = pl.read_csv(ROOT / "molecules" / "zinc-12k.csv.gz")
    table, start = pl.concat([table] * 4).head(40_000).with_row_index("id"), time.perf_counter()
    trained("40,000 molecules", datasets.read_molecules(table, label="score", metric="mae"), 1)
    print(f"With reading the SMILES: {time.perf_counter() - start:.0f} s")


JOBS = {
    "molbace": lambda: trained("molbace", datasets.load("ogbg-molbace"), 5),
    "molesol": lambda: trained("molesol", datasets.load("ogbg-molesol"), 5),
    "acm": acm,
    "many-molecules": many_molecules,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    for job in parser.parse_args().jobs:
        JOBS[job]()
