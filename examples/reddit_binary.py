"""Train sgt-rpearl on a fraction of each Reddit thread's nodes, and on whole threads. Test both on whole threads."""

import argparse
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

import dgl_gt_datasets as datasets
import zoo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--synthetic", action="store_true", help="use generated threads, which need no download")
parser.add_argument("--fractions", type=float, nargs="+", default=[0.25, 1.0])
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--epochs", type=int)
parser.add_argument("--out", type=Path, default=Path("runs/reddit-binary"))
args = parser.parse_args()

try:
    data = datasets.load("synthetic-threads" if args.synthetic else "reddit-binary")
except (OSError, ValueError) as error:
    sys.exit(f"{error}\nOr pass --synthetic to run on generated threads.")
title = "Synthetic threads (generated, not REDDIT-BINARY)" if args.synthetic else "REDDIT-BINARY"
print(title)

figure = Figure(figsize=(5.5, 3.5), layout="constrained")
axes = figure.subplots()
axes.set(title=title, xlabel="share of nodes kept in training", ylabel="test accuracy on whole graphs")
options = {"epochs": args.epochs} if args.epochs else {}
means = []
for fraction in args.fractions:
    # zoo.train builds the model from the registry by name. Any model option can be passed too, such as hops=2.
    runs = [zoo.train(data, "sgt-rpearl", fraction=fraction, seed=s, progress=True, **options) for s in args.seeds]
    scores = [run.metrics["test"] for run in runs]
    means.append(statistics.mean(scores))
    print(f"fraction {fraction:g}: test accuracy {means[-1]:.1%} ({', '.join(f'{s:.1%}' for s in scores)})", flush=True)
    axes.plot([fraction] * len(scores), scores, ".", color="gray")

axes.plot(args.fractions, means, "o-")
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "accuracy.png", dpi=150)
print(f"Plot: {args.out / 'accuracy.png'}")
