"""The accuracy figures of docs/transfer.md.

    python benchmarks/accuracy.py defaults | ablation | reach | samples  [--datasets NAME ...] [--models NAME ...]

``ablation`` and ``reach`` read validation scores only. Finished runs are kept in ``--cache``, so a job can be
stopped and started again; empty that folder after changing the code.
"""

import argparse
import functools
import hashlib
import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import Split
from dgl_gt._runtime.files import write_text
from zoo.runs.settings import choose_model

GRAPHS = ["cora", "lastfm-asia", "facebook-pages", "reddit-bans", "amherst41", "twitch-de", "minesweeper"]
GRAPHS += ["squirrel-filtered"]
ABLATIONS = {
    "defaults": {},
    "no known labels": {"known_labels": False},
    "no context": {"context": False},
    "2 layers": {"num_layers": 2},
    "no convolution": {"order": 0},
    "AdamW": {"optimizer": "adamw"},
    "no weight average": {"average_weights": False},
    "no input dropout": {"input_dropout": 0.0},
}


@functools.lru_cache(1)
def load(name):
    root = Path(os.environ["DGL_GT_DATA"])
    if name == "lastfm-asia":
        edges, labels = (pl.read_csv(root / "tables" / name / f"{part}.csv") for part in ("edges", "target"))
        labels = labels.sort("id")["target"].to_numpy()
        return datasets.from_graph(edges.to_numpy(), labels, directed=False, metric="accuracy")
    if name in ("cora", "planetoid", "reddit-bans"):
        file = np.load(root / "arrays" / f"{'cora' if name == 'planetoid' else name}.npz")
        metric = "roc-auc" if name == "reddit-bans" else "accuracy"
        return datasets.from_graph(file["edges"], file["labels"], file["features"], directed=False, metric=metric)
    return datasets.load(name, features=name != "arxiv-year")


def halves(name, seed):
    """The 50/25/25 split of the labelled nodes that the rivals get, or Planetoid's."""
    if name == "planetoid":
        file = np.load(Path(os.environ["DGL_GT_DATA"]) / "arrays" / "cora.npz")
        return {"split": Split(file["train"], file["val"], file["test"]), "seed": seed}
    rows = torch.as_tensor(np.random.default_rng(3 + seed).permutation(np.flatnonzero(load(name).labelled)))
    return {"split": Split(*(part.sort().values for part in rows.tensor_split([len(rows) // 2, 3 * len(rows) // 4])))}


def show(cache, name, what, part, model=None, per_seed=lambda name, seed: {"seed": seed}, **options):
    """Print the mean and the deviation of three seeds' scores, and the median time of a run."""
    results = []
    for seed in range(3):
        key = hashlib.sha256(repr((name, model, per_seed.__name__, seed, sorted(options.items()))).encode())
        if not (path := cache / f"{key.hexdigest()[:16]}.json").exists():
            data, start = load(name), time.perf_counter()
            metrics = zoo.train(data, model, **per_seed(name, seed), **options).metrics
            write_text(path, json.dumps(metrics | {"seconds": time.perf_counter() - start}))
        results.append(json.loads(path.read_text()))
    scores, seconds = [100 * each[part] for each in results], statistics.median(each["seconds"] for each in results)
    spread = f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"
    print(f"| {name} | {model or 'default'} | {what} | {part} {spread} | {seconds:.0f} s |", flush=True)


def defaults(name):
    """The default model beside ``mlp`` with the same inputs, members and blend."""
    default, alike = choose_model(load(name), None, {})
    for model in args.models or [default, "mlp"]:
        show(args.cache, name, "", "test", model, halves, **alike)


def ablation(name):
    for what, change in ABLATIONS.items():
        show(args.cache, name, what, "val", None, halves, members=1, **change)


def reach(name):
    """What repeated layers and heights buy, for one seed."""
    options = {"known_labels": False, "train_graph": "whole", "tolerance": 0.0, "validate_every": 25, "dropout": 0.1}
    options |= {"input_dropout": 0.0, "input_penalty": 0.0}
    if name == "minesweeper":
        options |= {"model": "sgt-hybrid", "context": False, "hidden": 8, "num_heads": 1, "lr": 0.02, "epochs": 400}
        changes = [{"num_layers": 20}, {"num_layers": 2, "repeats": 10}]
    else:
        options |= {"model": "mlp", "split": "random", "num_layers": 3, "residual": True, "epochs": 150}
        changes = [{"known_labels": known, "context_height_steps": n} for known in (False, True) for n in (0, 96)]
    for change in changes:
        print(f"| {name} | {change} | val {100 * zoo.train(load(name), **options | change).metrics['val']:.1f} |")


def samples(name):
    for fraction in args.fractions:
        show(args.cache, name, f"fraction {fraction}", "test", fraction=fraction)


JOBS = {
    "defaults": (defaults, [*GRAPHS, "planetoid"]),
    "ablation": (ablation, [name for name in GRAPHS if name != "facebook-pages"]),
    "reach": (reach, ["minesweeper", "arxiv-year"]),
    "samples": (samples, ["arxiv-year"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--datasets", nargs="+")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.01, 0.1])
    parser.add_argument("--cache", type=Path, default=Path("runs/accuracy"))
    args = parser.parse_args()
    job, names = JOBS[args.job]
    for name in args.datasets or names:
        job(name)
