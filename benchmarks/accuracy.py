"""The accuracy figures of docs/transfer.md.

    python benchmarks/accuracy.py defaults | ablation | tune | best  [--datasets NAME ...] [--models NAME ...]

``ablation`` and ``tune`` print validation scores only. Finished runs are kept in ``--cache``, so a job can be stopped
and started again; empty that folder after changing the code.
"""

import argparse
import functools
import hashlib
import json
import statistics
from pathlib import Path

import dgl_gt_datasets as datasets
import zoo
from dgl_gt._runtime.files import write_text
from zoo.models import registry
from zoo.runs.settings import resolve

MODELS = ["sgt-rpearl", "gcn", "mlp"]
FRACTIONS = {"arxiv-year": 0.1, "twitch-de": 0.2, "amherst41": 0.2, "minesweeper": 0.2, "reddit-binary": 0.25}
ABLATIONS = [{}, {"context": False}, {"sampler": "uniform"}, {"sampler": "random-walk"}, {"norm_limit": 0.5}]

WHOLE = {"train_graph": "whole", "residual": True}
OFFICIAL = {**WHOLE, "split": "official", "validate_every": 5}
DEEP = {**OFFICIAL, "num_layers": 10, "hidden": 32, "epochs": 800, "lr": 0.01, "dropout": 0.2, "probes": 1}
# Every model gets each trial, less the options that it does not have. Then the number of seeds that choose.
TRIALS = {
    "arxiv-year": (
        [
            {"residual": True, "epochs": 250, "lr": 0.01, "dropout": 0.1, "probes": 2},
            {**WHOLE, "epochs": 250, "lr": 0.01, "dropout": 0.1, "probes": 2},
        ],
        1,
    ),
    "reddit-binary": (
        [
            {"residual": True, "validate_every": 1},
            {"residual": True, "validate_every": 1, "readout": "max", "epochs": 40},
            {"residual": True, "validate_every": 1, "num_layers": 3, "batch_size": 16, "epochs": 40, "dropout": 0.0},
        ],
        1,
    ),
    "minesweeper": (
        [
            {**DEEP, "num_layers": 4, "epochs": 500, "dropout": 0.1},
            {**DEEP, "context_hops": 0, "context_feature_hops": 1},
            {**DEEP, "context": False},
            {**DEEP, "context": False, "probe_mean": 100.0, "epochs": 1200},
        ],
        1,
    ),
    "squirrel-filtered": (
        [
            {**OFFICIAL, "epochs": 60, "lr": 0.002, "dropout": 0.5},
            {**OFFICIAL, "epochs": 60, "lr": 0.002, "dropout": 0.5, "context_feature_hops": 0},
            {**OFFICIAL, "epochs": 150, "lr": 0.01, "dropout": 0.7, "weight_decay": 5.0, "num_layers": 3},
        ],
        3,
    ),
    "chameleon-directed": (
        [
            {**OFFICIAL, "epochs": 150},
            {**OFFICIAL, "epochs": 150, "context_components": 256, "dropout": 0.5},
            {**OFFICIAL, "epochs": 150, "context_components": 256, "dropout": 0.5, "residual": False, "hidden": 128},
            {**OFFICIAL, "epochs": 100, "context_components": 1000, "dropout": 0.5, "probe_mean": 100.0},
        ],
        3,
    ),
}


@functools.lru_cache(1)
def load(name):
    return datasets.load(name, features=name != "arxiv-year")


def runs(name, model, seeds=3, preset=None, **options):
    """The metrics of each seed."""
    results = []
    for seed in range(seeds):
        settings, own = resolve(load(name), model, preset, {**options, "seed": seed})
        key = hashlib.sha256(repr((name, model, settings, sorted(own.items()))).encode()).hexdigest()[:16]
        if not (path := args.cache / f"{key}.json").exists():
            write_text(path, json.dumps(zoo.train(load(name), model, preset=preset, seed=seed, **options).metrics))
        results.append(json.loads(path.read_text()))
    return results


def show(name, model, what, results, part):
    scores = [100 * result[part] for result in results]
    spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    seconds = statistics.median(result["train_seconds"] for result in results)
    print(f"| {name} | {model} | {what} | {part} {statistics.mean(scores):.1f}{spread} | {seconds:.1f} s |", flush=True)


def defaults(name, model):
    fraction = FRACTIONS[name]
    show(name, model, f"fraction {fraction}", runs(name, model, fraction=fraction), "test")
    show(name, model, "whole graph", runs(name, model, fraction=fraction, train_graph="whole"), "test")
    if model == "mlp":
        show(name, model, "no context", runs(name, model, fraction=fraction, context=False), "test")


def ablation(name, model):
    for change in ABLATIONS if model == "sgt-rpearl" else ():
        show(name, model, change or "defaults", runs(name, model, fraction=FRACTIONS.get(name, 0.2), **change), "val")


def tune(name, model):
    trials, seeds = TRIALS[name]
    missing = {"residual", "probes", "probe_mean"} - set(registry.parameters_of(model))
    for trial in trials:
        options = {key: value for key, value in trial.items() if key not in missing}
        show(name, model, options, runs(name, model, seeds, **options), "val")


def best(name, model):
    show(name, model, "best", runs(name, model, preset="best"), "test")


JOBS = {
    "defaults": (defaults, FRACTIONS),
    "ablation": (ablation, ["twitch-de", "amherst41", "minesweeper", "digits"]),
    "tune": (tune, TRIALS),
    "best": (best, TRIALS),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--datasets", nargs="+")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--cache", type=Path, default=Path("runs/accuracy"))
    args = parser.parse_args()
    job, names = JOBS[args.job]
    for name in args.datasets or names:
        for model in args.models:
            job(name, model)
