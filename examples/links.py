"""Suggest items to users from a table of purchases. The table is generated: each user favours one kind of item."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import dgl_gt_datasets as datasets
import zoo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a small table and few epochs")
parser.add_argument("--out", type=Path, default=Path("runs/links"))
args = parser.parse_args()

rng, users = np.random.default_rng(0), 300 if args.quick else 3000
buyers = rng.integers(users, size=8 * users)
kinds = np.where(rng.random(len(buyers)) < 0.85, buyers % 20, rng.integers(20, size=len(buyers)))
items = [f"{kind}-{rank}" for kind, rank in zip(kinds, rng.geometric(0.08, len(buyers)), strict=True)]
args.out.mkdir(parents=True, exist_ok=True)
pl.DataFrame({"user": buyers, "item": items}).unique(maintain_order=True).write_csv(args.out / "bought.csv")
pl.DataFrame({"user": [0, 0], "item": ["0-3", "7-3"]}).write_csv(args.out / "pairs.csv")

tables = datasets.read_tables(edges={"user:item": args.out / "bought.csv"}, task="links")
run = zoo.train(tables, progress=True, **({"epochs": 10} if args.quick else {}))
print(run.metrics["negatives"])
for name, scores in {"model": run.metrics["scores"], **run.metrics["baselines"]}.items():
    print(f"{name:20} ROC-AUC {scores['roc-auc']:.3f}, MRR {scores['mrr']:.3f}")
print(zoo.predict(run.pipeline, tables, pairs=args.out / "pairs.csv").table)
print(zoo.predict(run.pipeline, tables, top=5, ids=["user:0"]).table)
