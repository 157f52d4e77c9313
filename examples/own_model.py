"""Put a model of your own, written on DGL's layers, through the transfer study beside the built-in ones.

Run as ``python examples/own_model.py [--out DIR] [--quick]``. The commands can use it too:
``dgl-gt train --module examples/own_model.py --model sage --dataset sphere --out runs/sage``.
"""

import argparse
import sys

from torch import Tensor, nn

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import DGLGraph, dgl


@zoo.register("sage")
class Sage(nn.Module):
    """Two GraphSAGE layers. Each keyword with a default becomes an option."""

    def __init__(self, in_feats: int, out_feats: int, hidden: int = 32) -> None:
        super().__init__()
        self.first = dgl.nn.SAGEConv(in_feats, hidden, "mean")
        self.second = dgl.nn.SAGEConv(hidden, out_feats, "mean")

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return self.second(graph, self.first(graph, x).relu())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/own-model")
    parser.add_argument("--quick", action="store_true", help="a small graph, one seed and few epochs")
    args = parser.parse_args()

    result = zoo.sweep(
        datasets.load("sphere", num_nodes=400 if args.quick else 4000),
        ["sage", "gcn"],
        train_fractions=[0.1, 0.3, 1],
        test_fractions=[0.1, 0.3, 1],
        seeds=[0] if args.quick else [0, 1, 2],
        epochs=5 if args.quick else 100,
        model_options={"sage": {"hidden": 64, "lr": 0.01}},
        out=args.out,
        progress=True,
    )
    for each in result.enough():
        print(
            f"{each.model}: {each.largest_score:.3f} at the most data, {each.score:.3f} at fraction {each.fraction:g}"
        )
    print(f"See {args.out}/report.html")
    sys.exit(f"{len(result.failed)} cells failed." if result.failed else 0)


if __name__ == "__main__":
    main()
