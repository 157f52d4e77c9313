"""From a row a node to a row a graph."""

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_choice
from dgl_gt.graph.structure import Graph, structure_of


class Readout(nn.Module):
    """The ``"sum"``, ``"mean"`` or ``"max"`` over each graph's nodes. A graph without nodes gets zeros."""

    def __init__(self, reduce: str) -> None:
        super().__init__()
        check_choice("readout", reduce, ("sum", "mean", "max"))
        self.reduce = reduce

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        """Map ``[N, F]`` to ``[B, F]``."""
        structure = structure_of(graph, x)
        owners = structure.derived(("owners", x.device), lambda: structure.owners.to(x.device))
        exact = x.to(torch.promote_types(x.dtype, torch.float32))
        out = exact.new_zeros(len(structure.sizes), x.shape[1])
        if self.reduce == "max":
            return out.scatter_reduce(0, owners[:, None].expand_as(x), exact, "amax", include_self=False).to(x.dtype)
        out = out.index_add(0, owners, exact)
        return (out if self.reduce == "sum" else out / structure.sizes.clamp(min=1).to(x.device)[:, None]).to(x.dtype)
