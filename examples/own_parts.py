"""Swap an encoding and an attention layer of your own into a built-in transformer, and train all three.

Run as ``python examples/own_parts.py [--quick]``. The commands can use the models too:
``dgl-gt train --module examples/own_parts.py --model sgt-degree --dataset digits --out runs/degree``.
"""

import argparse
from typing import Any

from torch import Tensor, nn

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import DGLGraph, dgl


class DegreeEncoding(nn.Embedding):
    """A learned vector for each in-degree."""

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return super().forward(graph.in_degrees().clamp(max=self.num_embeddings - 1))


@zoo.register("sgt-degree")
def sgt_degree(**options: Any) -> nn.Module:
    """``sgt`` with an encoding of the degree."""
    model = zoo.build("sgt", **options)
    model.encoding = DegreeEncoding(32, model.hidden)
    return model


class GAT(dgl.nn.GATConv):
    """DGL's graph attention, with its heads side by side."""

    def forward(self, graph: DGLGraph, x: Tensor) -> Tensor:
        return super().forward(graph, x).flatten(1)


@zoo.register("sgt-gat")
def sgt_gat(**options: Any) -> nn.Module:
    """``sgt`` with GAT in place of dot-product attention."""
    model = zoo.build("sgt", **options)
    for block in model.blocks:
        block.attention = GAT(model.hidden, model.hidden // 4, 4, allow_zero_in_degree=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few epochs")
    epochs = 10 if parser.parse_args().quick else 100
    for name in ("sgt", "sgt-degree", "sgt-gat"):
        print(f"{name}: {zoo.train(datasets.load('digits'), name, epochs=epochs).metrics['test']:.3f}")


if __name__ == "__main__":
    main()
