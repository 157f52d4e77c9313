"""The paper's transfer study under the protocol ``paper``, with learning rates and epochs chosen on validation data.

    DGL_GT_DATA=/path/to/data python benchmarks/study.py [DATASET ...] [--models NAME ...] [--runs DIR] [--workers N]

It takes hours, and the same command goes on after a stop. The settings tried and each finished model's rows go to the
tables in ``docs/study``. What they hold is not run again, so delete them to repeat the study.
"""

import argparse
import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import dgl_gt_datasets as datasets
import zoo
from zoo.sweeps.report.reading import read_results
from zoo.sweeps.report.results import write_csv

FRACTIONS, SEEDS = (0.05, 0.1, 0.25, 0.5, 1), (0, 1, 2)
RATES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1)
SPARSE = ("mlp", "gcn", "tagcn", "sgt", "sgt-rpearl", "exphormer")
TABLES = Path(__file__).parent.parent / "docs" / "study"


@dataclass(frozen=True)
class Study:
    """The dense GT stops at smaller fractions, since its cost grows with their square.

    Learning rates are chosen at ``rate_fraction``, which must leave enough edges to tell them apart. There
    a model's epochs and patience are then doubled, while that adds at least ``worth_doubling`` to its validation score.
    """

    dense: str
    dense_fractions: tuple
    options: dict
    hops: int
    rate_fraction: float = 0.25
    load: dict = field(default_factory=dict)
    worth_doubling: float | None = None


STUDIES = {
    "facebook-pages": Study(
        "gt-gnn", (0.05, 0.1, 0.25, 0.5), {"epochs": 200, "patience": 50, "validate_every": 2, "dropout": 0.5}, hops=2
    ),
    "arxiv-year": Study(
        "gt-gnn",
        (0.0125, 0.025, 0.05),
        {"epochs": 300, "patience": 100, "validate_every": 5, "dropout": 0.1, "direction": "forward"},
        hops=1,
        load={"features": False},
        worth_doubling=0.005,  # the standard error of an accuracy on 10,000 validation nodes
    ),
    "reddit-binary": Study(
        "gt-rpearl",
        (0.05, 0.1, 0.25, 0.5),
        {"epochs": 60, "patience": 30, "validate_every": 2, "batch_size": 16, "dropout": 0.0, "optimizer": "muon"},
        hops=2,
        rate_fraction=0.5,
        worth_doubling=0.02,  # the standard error of an accuracy on 500 validation graphs
    ),
}


def rows_of(path):
    return read_results(path).rows if path.exists() else []


def choose_rate(score):
    """From three rates, and on outwards while the best is at an end."""
    low, high = 2, 4
    while True:
        scores = [score(lr=lr) for lr in RATES[low : high + 1]]
        if low and scores[0] > max(scores[1:]):
            low -= 1
        elif high + 1 < len(RATES) and scores[-1] > max(scores[:-1]):
            high += 1
        else:
            return RATES[low + scores.index(max(scores))]


def choose_epochs(score, options, study):
    longer = options | {key: 2 * (study.options | options)[key] for key in ("epochs", "patience")}
    if study.worth_doubling is None or round(score(**longer) - score(**options), 6) < study.worth_doubling:
        return options
    return choose_epochs(score, longer, study)


def run(name, models, runs, workers):
    study = STUDIES[name]
    data = datasets.load(name, **study.load)
    results, tried = TABLES / name / "results.csv", TABLES / name / "rates.csv"
    results.parent.mkdir(parents=True, exist_ok=True)

    def sweep(key, model, options, **axes):
        hops = {"hops": study.hops} if model.startswith("sgt") else {}
        result = zoo.sweep(
            data,
            [key],
            out=runs / name,
            model_options={key: {"model": model} | hops | study.options | options},
            baseline=False,
            workers=workers,
            num_layers=3,
            max_hours=24,
            **axes,
        )
        if result.failed:
            raise SystemExit(f"{len(result.failed)} cells failed: see {runs / name / 'report.html'}")
        return result.rows

    def validate(model, fraction, **options):
        key = ":".join([model, *(f"{option}={value}" for option, value in options.items())])
        if all(row["model"] != key for row in rows_of(tried)):
            rows = sweep(key, model, options, train_fractions=[fraction], test_fractions=[fraction], seeds=SEEDS[:1])
            write_csv(tried, rows_of(tried) + rows)
        return next(row["val"] for row in rows_of(tried) if row["model"] == key)

    for model in models or (*SPARSE, study.dense):
        if any(row["model"] == model for row in rows_of(results)):
            continue
        fractions = study.dense_fractions if model == study.dense else FRACTIONS
        score = functools.partial(validate, model, min(study.rate_fraction, fractions[-1]))
        options = choose_epochs(score, {"lr": choose_rate(score)}, study)
        print(f"{name}: {model} gets {options}", flush=True)
        found = sweep(model, model, options, train_fractions=fractions, test_fractions=FRACTIONS, seeds=SEEDS)
        write_csv(results, rows_of(results) + found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=list(STUDIES), metavar="DATASET", help=", ".join(STUDIES))
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--runs", type=Path, default=Path("runs/study"), help="where the sweeps' folders go")
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    for name in args.datasets:
        run(name, args.models, args.runs, args.workers)
