"""From the ratings that traders gave each other before a date, predict who is rated negatively after it.

The data is SNAP's soc-sign-bitcoinotc.csv.gz (Kumar et al., 2016): rater, rated, rating and Unix time, with no header.
"""

import argparse
import statistics
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

import dgl_gt_datasets as datasets
import zoo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "ratings", type=Path, help="the file, from https://snap.stanford.edu/data/soc-sign-bitcoin-otc.html"
)
parser.add_argument("--date", default="2013-07-01")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
parser.add_argument("--quick", action="store_true", help="one small model")
args = parser.parse_args()

ratings = pl.read_csv(args.ratings, has_header=False, new_columns=["source", "target", "rating", "time"])
cut = datetime.fromisoformat(args.date).replace(tzinfo=UTC).timestamp()
past, future = ratings.filter(pl.col("time") <= cut), ratings.filter(pl.col("time") > cut)
users = pl.DataFrame({"id": pl.concat([past["source"], past["target"]]).unique()})
users = users.with_columns(label=pl.col("id").is_in(future.filter(pl.col("rating") < 0)["target"].implode()))

# The users are split at random, so every one of them may see all of the past. A rating's age is then just a column.
past = past.select("source", "target", "rating", days_ago=(cut - pl.col("time")) / 86400)
tables = datasets.read_tables(users, past)

# The rival: boosted trees on aggregates of the ratings that each user got and gave.
table, rating, age = pl.DataFrame({"id": tables.ids}), pl.col("rating"), pl.col("days_ago")
for end in ("target", "source"):
    figures = [pl.len(), rating.sum(), rating.mean(), rating.min(), rating.max(), rating.std(), (rating < 0).sum()]
    figures += [age.min(), age.max(), age.mean(), (age < 90).sum(), rating.filter(age < 90).mean()]
    grouped = past.group_by(id=end).agg(each.alias(f"{end}_{index}") for index, each in enumerate(figures))
    table = table.join(grouped, on="id", how="left", maintain_order="left")
x, y = table.drop("id").cast(pl.Float64).to_numpy(), tables.skeleton.labels.numpy()

found = {"dgl-gt": [], "dgl-gt without known labels": [], "boosted trees": []}
for seed in args.seeds:
    run = zoo.train(tables, seed=seed, **({"members": 1, "num_layers": 1, "epochs": 20} if args.quick else {}))
    train, val, test = (rows.numpy() for rows in vars(run.protocol.split).values())
    trees = [
        HistGradientBoostingClassifier(learning_rate=0.03, max_iter=rounds, max_depth=depth, random_state=0)
        for rounds in (50, 150, 400)
        for depth in (2, 4, None)
    ]
    fitted = [each.fit(x[train], y[train]).decision_function(x) for each in trees[: 1 if args.quick else None]]
    blind = run.pipeline.infer(run.data.graph, run.data.features, run.data.edge_features).outputs
    odds = [outputs.diff()[:, 0].numpy() for outputs in (run.outputs, blind)]
    odds.append(max(fitted, key=lambda each: roc_auc_score(y[val], each[val])))
    for name, each in zip(found, odds, strict=True):
        found[name].append((roc_auc_score(y[test], each[test]), average_precision_score(y[test], each[test])))

print(f"{len(users):,} users, of whom {y.sum():,} are rated negatively after {args.date}")
for name, scores in found.items():
    auc, precision = (
        f"{statistics.mean(each):.3f} ± {statistics.pstdev(each):.3f}" for each in zip(*scores, strict=True)
    )
    print(f"{name:28} ROC-AUC {auc}, average precision {precision}")
