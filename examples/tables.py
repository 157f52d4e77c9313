"""From a node table and an edge table to a prediction for every id, on generated accounts and payments."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import dgl_gt_datasets as datasets
import zoo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("runs/tables"))
parser.add_argument("--quick", action="store_true", help="a small graph and few epochs")
args = parser.parse_args()

# Stand-ins for your own files. Shops receive more payments than people do, and a fifth of the labels are known.
rng, count = np.random.default_rng(0), 1_000 if args.quick else 50_000
is_shop, ids = rng.random(count) < 0.1, np.array([f"acct-{index:06}" for index in range(count)])
nodes = pl.DataFrame({
    "id": ids,
    "age_days": rng.gamma(2, 200 + 100 * is_shop).round(),
    "country": rng.choice(["DE", "FR", "NA"], count),
    "kind": np.where(rng.random(count) < 0.2, np.where(is_shop, "shop", "person"), ""),
})  # fmt: skip
pull = 1.0 + 2 * is_shop
edges = pl.DataFrame({"source": rng.choice(ids, 5 * count), "target": rng.choice(ids, 5 * count, p=pull / pull.sum())})
args.out.mkdir(parents=True, exist_ok=True)
nodes.write_csv(args.out / "nodes.csv")
edges.write_csv(args.out / "edges.csv")

# Train on half of the labelled training nodes.
tables = datasets.read_tables(args.out / "nodes.csv", args.out / "edges.csv", label="kind")
run = zoo.train(tables, fraction=0.5, out=args.out, **({"epochs": 10} if args.quick else {}))
print(*run.metrics["notes"], f"test {run.metrics['metric']}: {run.metrics['test']:.3f}", sep="\n")

# Later, in any process: predict for every id of these tables, or of newer ones.
pipeline = zoo.load(args.out)
later = pipeline.read_tables(args.out / "nodes.csv", args.out / "edges.csv", labels=False)
print(zoo.predict(pipeline, later, args.out / "predictions.csv").table)
