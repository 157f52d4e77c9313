"""When each node and edge came, and a graph as it was at some time."""

import math

import torch
from torch import Tensor

from dgl_gt.data.dataset import Dataset


def _or_always(times: Tensor) -> Tensor:
    return times.double().where(~times.isnan(), -math.inf)


def node_arrivals(data: Dataset) -> Tensor:
    """Each node's own time or, if nodes have none, that of its first edge. Without either it is minus infinity."""
    if data.node_times is not None:
        return _or_always(data.node_times)
    first = torch.full((data.graph.num_nodes(),), -math.inf, dtype=torch.float64)
    if data.edge_times is not None:
        ends, times = torch.cat(data.graph.edges()).long(), _or_always(data.edge_times).repeat(2)
        first.scatter_reduce_(0, ends, times, "amin", include_self=False)
    return first


def edge_arrivals(data: Dataset) -> Tensor:
    """When each stored edge and both of its ends were there."""
    nodes, (source, target) = node_arrivals(data), data.graph.edges()
    ends = nodes[source].maximum(nodes[target])
    return ends if data.edge_times is None else ends.maximum(_or_always(data.edge_times))
