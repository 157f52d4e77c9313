"""The paper's transfer study on arXiv-year, with the hyperparameters of its Table 2.

Run as ``python examples/arxiv_year.py [--out DIR] [--quick] [--no-features] [--device D]``. Run it again to go on.
The task is a paper's year, in five classes. The full study is 100 trainings, and the dense model wants a GPU.
"""

import argparse
import sys

import dgl_gt_datasets as datasets
import zoo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", default="runs/arxiv-year")
parser.add_argument("--quick", action="store_true", help="a trial on parts of 2,000 nodes")
parser.add_argument("--no-features", action="store_true")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

study = {"models": ["gcn", "gt-gnn", "sgt-rpearl", "exphormer"], "seeds": [0]}
if args.quick:
    study = {"models": ["gcn"], "seeds": [0], "epochs": 3, "max_part_nodes": 2000}
    study |= {"train_fractions": [0.5, 1], "test_fractions": [0.5, 1]}

try:
    data = datasets.load("arxiv-year", features=not args.no_features)
    result = zoo.sweep(data, preset="paper", device=args.device, out=args.out, progress=True, **study)
except (OSError, ValueError) as error:
    sys.exit(f"Error: {error}")

for each in result.enough():
    print(f"{each.model}: {each.largest_score:.3f} at the most data, {each.score:.3f} at fraction {each.fraction:g}")
print(f"See {args.out}/report.html")
sys.exit(f"{len(result.failed)} cells failed." if result.failed else 0)
