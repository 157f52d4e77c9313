"""When each node and edge came, and a graph as it was at some time."""

import math

import torch
from torch import Tensor

from dgl_gt.data.dataset import Dataset


def _or_always(times: Tensor) -> Tensor:
    return times.double().where(~times.isnan(), -math.inf)


def node_arrivals(data: Dataset) -> Tensor:
    """Each node's own time or, if no node of its type has one, that of its first edge. Else it is minus infinity."""
    first = torch.full((data.graph.num_nodes(),), -math.inf, dtype=torch.float64)
    if data.edge_times is not None and (data.node_times is None or data.node_types is not None):
        ends, times = torch.cat(data.graph.edges()).long(), _or_always(data.edge_times).repeat(2)
        first.scatter_reduce_(0, ends, times, "amin", include_self=False)
    if data.node_times is None:
        return first
    if (types := data.node_types) is None:
        return _or_always(data.node_times)
    return _or_always(data.node_times).where(torch.isin(types, types[~data.node_times.isnan()].unique()), first)


def edge_arrivals(data: Dataset) -> Tensor:
    """When each stored edge and both of its ends were there."""
    nodes, (source, target) = node_arrivals(data), data.graph.edges()
    ends = nodes[source].maximum(nodes[target])
    return ends if data.edge_times is None else ends.maximum(_or_always(data.edge_times))
