"""The searches for the preset ``best``, and its test scores.

    python benchmarks/best.py tune | test  [--datasets NAME ...] [--models NAME ...] [--device cuda]

``tune`` prints the preset's entries. On a data set every model gets the same trials and the same space, as far as it
has the options. A search reads no known label, and chooses on validation data. Both jobs go on from ``--cache``.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

from accuracy import load, show

import zoo
from zoo.sweeps.plan.runs import SETTINGS, planned
from zoo.sweeps.tuning.space import default_space

MODELS = ["sgt-hybrid", "sgt-rpearl", "gcn", "mlp"]


class Search(NamedTuple):
    """``fixed`` and ``ranges`` follow the record holders' recipes, and replace parts of a model's own space."""

    trials: int
    fixed: dict
    ranges: dict


NODES = {"known_labels": False, "train_graph": "whole", "residual": True, "tolerance": 0.0, "attention_dropout": 0.0}
WIDTHS = {"hidden": [32, 64, 128], "num_heads": [1, 2, 4], "context": [False, True]}
NARROW = {"hidden": [8, 16, 32], "num_heads": [1, 2]}
EXACT_INPUTS = {"input_dropout": 0.0, "input_penalty": 0.0}
HEIGHTS = {"context": True, "context_height_steps": 128}
SEARCHES = {
    "chameleon-directed": Search(
        30,
        NODES | {"direction": "reverse", "self_path": False, "input_width": 128, "input_penalty": 0.0, "patience": 100},
        WIDTHS | {"num_layers": "2..8", "dropout": [0.0, 0.1, 0.2], "input_dropout": [0.0, 0.1, 0.2, 0.4]},
    ),
    "squirrel-filtered": Search(
        30, NODES | {"patience": 60}, WIDTHS | {"num_layers": "2..12", "input_width": [64, 128]}
    ),
    "minesweeper": Search(  # one rule holds everywhere, and it needs many rounds
        16,
        NODES | EXACT_INPUTS | {"epochs": 800, "patience": 150, "validate_every": 25, "self_path": True, "order": 1},
        WIDTHS | NARROW | {"num_layers": "1..3", "repeats": [6, 10, 14], "dropout": [0.05, 0.1, 0.2, 0.3]},
    ),
    "arxiv-year": Search(
        12,
        NODES
        | EXACT_INPUTS
        | HEIGHTS
        | {"epochs": 300, "patience": 75, "validate_every": 25, "split": "random", "self_path": True},
        {"num_layers": "3..6", "hidden": [32, 64], "dropout": [0.05, 0.1, 0.2]},
    ),
    "reddit-binary": Search(
        12,
        {"epochs": 40, "validate_every": 2, "split": "random", "optimizer": "muon", "residual": True},
        {"num_layers": "2..6", "hidden": [32, 64], "dropout": [0.0, 0.1, 0.2], "batch_size": [32, 64], "hops": [1, 2]},
    ),
}


def tune(name, model):
    data, search, known = load(name), SEARCHES[name], {*SETTINGS, *zoo.options(model)}
    fixed, ranges = ({key: each for key, each in part.items() if key in known} for part in search[1:])
    if "repeats" in ranges and model in ("gcn", "mlp"):  # their first layer runs once
        ranges["num_layers"] = "2..4"
    space = default_space(data, planned(data, model, fixed, {})) | ranges
    space = {key: each for key, each in space.items() if key not in fixed}
    folder = args.cache / f"{name}-{model}"
    metrics = zoo.tune(data, model, trials=search.trials, space=space, out=folder, device=args.device, **fixed).metrics
    options = ", ".join(f"{key} = {json.dumps(each)}" for key, each in (fixed | metrics["tuning"]["values"]).items())
    print(f'[[entry]]  # validates at {100 * metrics["val"]:.1f}\ndatasets = ["{name}"]\nmodels = ["{model}"]')
    print(f"ours = {{ {options} }}\n", flush=True)


def test(name, model):
    for known in (False, True) if name == "arxiv-year" else (False,):
        options = {"preset": "best", "known_labels": known, "device": args.device}
        show(args.cache, name, "known labels" if known else "", "test", model, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["tune", "test"])
    parser.add_argument("--datasets", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cache", type=Path, default=Path("runs/best"))
    args = parser.parse_args()
    for name in args.datasets:
        for model in args.models:
            {"tune": tune, "test": test}[args.job](name, model)
