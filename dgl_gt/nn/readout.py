"""From a row a node to a row a graph."""

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_choice
from dgl_gt.graph.structure import Graph, structure_of


class Readout(nn.Module):
    """The ``"sum"``, ``"mean"`` or ``"max"`` over each graph's nodes, times ``gain``. Without nodes, zeros."""

    def __init__(self, reduce: str, gain: float = 1.0) -> None:
        super().__init__()
        check_choice("readout", reduce, ("sum", "mean", "max"))
        self.reduce, self.gain = reduce, gain

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        """Map ``[N, F]`` to ``[B, F]``."""
        structure = structure_of(graph, x)
        owners = structure.derived(("owners", x.device), lambda: structure.owners.to(x.device))
        exact = x.to(torch.promote_types(x.dtype, torch.float32))
        out = exact.new_zeros(len(structure.sizes), x.shape[1])
        if self.reduce == "max":
            out = out.scatter_reduce(0, owners[:, None].expand_as(x), exact, "amax", include_self=False)
        else:
            out = out.index_add(0, owners, exact)
        if self.reduce == "mean":
            out = out / structure.sizes.clamp(min=1).to(x.device)[:, None]
        return (out if self.gain == 1 else self.gain * out).to(x.dtype)
