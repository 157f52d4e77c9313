"""The part of a graph that decides a network's outputs for some nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from dgl_gt import nn as layers
from dgl_gt._runtime.dgl_import import DGLGraph, dgl
from dgl_gt.graph.build import induced_subgraph
from dgl_gt.graph.reach import Reach
from dgl_gt.graph.structure import structure_of
from dgl_gt.inference.run import Outputs
from dgl_gt.nn.attention import Attention
from dgl_gt.nn.layers import is_watched
from dgl_gt.nn.stack import calls_of


def hops_of(network: nn.Module) -> int | None:
    """A bound on how far a node's output reads, if there is one. A module of the user's own may read anything."""
    hops, reads_degrees = 0, False
    for module in calls_of(network):
        if not type(module).__module__.startswith(("dgl_gt.nn.", "torch.nn.modules.")) or is_watched(module):
            return None
        if isinstance(module, layers.GraphFilter | layers.EdgeSum):
            order = getattr(module, "order", 1)
            if order and module.aggregation == "quarter":  # its scale is a mean over the graph
                return None
            hops, reads_degrees = hops + order, reads_degrees or order > 0
        elif isinstance(module, layers.SparseAttention | layers.NeighborAttention):
            hops += getattr(module, "hops", 1)
        elif isinstance(module, Attention | layers.Readout | layers.GPS | layers.GINE | layers.WalkEncoding):
            return None
    return hops + reads_degrees


class Scope(NamedTuple):
    """A graph to run networks on, and its ascending ``nodes`` in the ``whole`` one unless it is that."""

    whole: DGLGraph
    graph: DGLGraph
    nodes: Tensor | None = None

    @classmethod
    def of(cls, graph: DGLGraph, networks: Sequence[nn.Module] = (), wanted: Tensor | None = None) -> "Scope":
        """What gives the ``wanted`` nodes, boolean ``[N]``, exactly the outputs that the whole graph gives them."""
        hops = [hops_of(network) for network in networks]
        if wanted is None or None in hops or len(wanted) != graph.num_nodes() or not wanted.any():
            return cls(graph, graph)
        nodes = Reach(structure_of(graph), wanted.nonzero()[:, 0]).within(max(1, *hops))  # type: ignore[type-var, arg-type]
        return cls(graph, graph if nodes is None else induced_subgraph(graph, nodes), nodes)

    def edges(self, rows: Tensor | None) -> Tensor | None:
        """Its share of the whole graph's edge features."""
        return rows if rows is None or self.nodes is None else rows[self.graph.edata[dgl.EID]]

    def spread(self, found: Outputs) -> Outputs:
        """With a row for each node of the whole graph. Those outside are zero."""
        if (nodes := self.nodes) is None:
            return found
        return Outputs._make(
            x if x is None else x.new_zeros(self.whole.num_nodes(), x.shape[1]).index_copy_(0, nodes.to(x.device), x)
            for x in found
        )
