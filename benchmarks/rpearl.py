"""What RPEARL adds to the sparse transformer under the protocol ``paper``, and how the number of probes matters.

    python benchmarks/rpearl.py transfer --datasets sphere torus facebook-pages
    python benchmarks/rpearl.py structure
    python benchmarks/rpearl.py probes
    python benchmarks/rpearl.py transfer --variants sgt sgt-rpearl:pe_gain=1.0:pe_aggregation=sum --part val

Each cell is the mean ± the standard deviation over the seeds, in percent. ``--part val`` is for choosing defaults.
On a sample of a hundred nodes, initial weights alone move a score by several points, so the baseline shares them.
"""

import argparse
import statistics

import dgl_gt_datasets as datasets
import zoo
from zoo.runs.source import assigned

PAIR = ["sgt-paired", "sgt-rpearl"]
PROBES = [f"sgt-rpearl:probes={a}:eval_probes={b}" for a, b in [(1, 1), (4, 4), (4, 200), (30, 200)]]
JOBS = {  # the variants, the data sets and the fractions
    "transfer": (PAIR, ["sphere", "torus", "facebook-pages"], [0.05, 0.25, 1]),
    "structure": (PAIR, ["synthetic-threads"], [1]),
    "probes": (PROBES, ["sphere", "synthetic-threads"], [1]),
}


@zoo.register("sgt-paired")
def paired(**options):
    """``sgt`` with the initial weights and dropout masks of ``sgt-rpearl``: its encoding is held at zero."""
    model = zoo.build("sgt-rpearl", **options, pe_gain=0.0)
    model.encoding.requires_grad_(False)
    return model


def cell(data, variant, fraction, args):
    model, *options = variant.split(":")
    given = {"protocol": "paper", "fraction": fraction, "epochs": args.epochs, "validate_every": 5, **assigned(options)}
    runs = [zoo.train(data, model, **given, seed=seed).metrics for seed in range(args.seeds)]
    scores = [100 * run[args.part] for run in runs]
    seconds = statistics.fmean(run["train_seconds"] for run in runs)
    return f"{statistics.fmean(scores):.1f} ± {statistics.stdev(scores) if args.seeds > 1 else 0:.1f} ({seconds:.1f} s)"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--variants", nargs="+", metavar="MODEL[:OPTION=VALUE...]")
    parser.add_argument("--datasets", nargs="+")
    parser.add_argument("--fractions", nargs="+", type=float)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--part", choices=["val", "test"], default="test")
    args = parser.parse_args()
    given = args.variants, args.datasets, args.fractions
    variants, names, fractions = (own or usual for own, usual in zip(given, JOBS[args.job], strict=True))
    print(f"| Data | Model | {' | '.join(map(str, fractions))} |\n" + "|---" * (2 + len(fractions)) + "|")
    for name in names:
        data = datasets.load(name)
        for variant in variants:
            cells = [cell(data, variant, fraction, args) for fraction in fractions]
            print(f"| {name} | `{variant}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
