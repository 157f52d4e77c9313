"""Layers that can be combined alone. Each takes the graph first."""

from dgl_gt.nn.attention import (
    DenseAttention,
    ExphormerAttention,
    Heads,
    NeighborAttention,
    SparseAttention,
    attention_constants,
)
from dgl_gt.nn.edges import EdgeSum
from dgl_gt.nn.encodings import RPEARL, GNNEncoding
from dgl_gt.nn.executor import by_rows
from dgl_gt.nn.filters import FilterStack, GraphConv, GraphFilter
from dgl_gt.nn.gps import GINE, GPS, Beside, GlobalAttention, WalkEncoding
from dgl_gt.nn.hybrid import HybridBlock, HybridTransformer
from dgl_gt.nn.networks import Exphormer, FilterNetwork, GraphTransformer, Network, TransformerBlock
from dgl_gt.nn.readout import Readout
from dgl_gt.nn.weights import AttentionWeights, attention_weights

__all__ = [
    "GINE",
    "GPS",
    "RPEARL",
    "AttentionWeights",
    "Beside",
    "DenseAttention",
    "EdgeSum",
    "Exphormer",
    "ExphormerAttention",
    "FilterNetwork",
    "FilterStack",
    "GNNEncoding",
    "GlobalAttention",
    "GraphConv",
    "GraphFilter",
    "GraphTransformer",
    "Heads",
    "HybridBlock",
    "HybridTransformer",
    "NeighborAttention",
    "Network",
    "Readout",
    "SparseAttention",
    "TransformerBlock",
    "WalkEncoding",
    "attention_constants",
    "attention_weights",
    "by_rows",
]
