"""The paper's theory: graphs sampled from a manifold, networks on them, and the limits that those converge to.

Each ``graph_*`` function has a ``manifold_*`` counterpart that takes the same weights. In shapes, M is the dimension
of the space that a manifold lies in, and K the number of a filter's taps.
"""

from dgl_gt.manifold.continuous import manifold_attention, manifold_filter, manifold_network, manifold_transformer
from dgl_gt.manifold.discrete import graph_attention, graph_filter, graph_network, graph_transformer
from dgl_gt.manifold.kernel import KernelGraph, bandwidth_for_degree, default_bandwidth, kernel_graph
from dgl_gt.manifold.signals import Signal, interpolate, l12_distance, sample_signal
from dgl_gt.manifold.spaces import Manifold, Quadrature, Sphere, Torus

__all__ = [
    "KernelGraph",
    "Manifold",
    "Quadrature",
    "Signal",
    "Sphere",
    "Torus",
    "bandwidth_for_degree",
    "default_bandwidth",
    "graph_attention",
    "graph_filter",
    "graph_network",
    "graph_transformer",
    "interpolate",
    "kernel_graph",
    "l12_distance",
    "manifold_attention",
    "manifold_filter",
    "manifold_network",
    "manifold_transformer",
    "sample_signal",
]
