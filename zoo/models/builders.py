"""The built-in models. Each is a network and the parts that it is made of.

A part is a function of the shared options. Its own options are its keyword parameters, so that an option and its
default stand once.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.nn import Module

from dgl_gt import nn
from dgl_gt._runtime.checks import check_counts
from dgl_gt.graph.edges import flows_of
from dgl_gt.nn.filters import layer_widths

Part = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Shared:
    """The options of every model."""

    in_feats: int
    out_feats: int
    hidden: int = 64
    num_layers: int = 2
    repeats: int = 1
    dropout: float = 0.1
    readout: str | None = None
    direction: str = "undirected"
    edge_feats: int = 0
    edge_hidden: int = 8

    def __post_init__(self) -> None:
        check_counts(in_feats=self.in_feats, hidden=self.hidden, num_layers=self.num_layers)
        check_counts(least=0, edge_feats=self.edge_feats)
        check_counts(edge_hidden=self.edge_hidden)
        flows_of(self.direction)

    @property
    def edges(self) -> int:
        """The width of the edge features as layers get them."""
        return self.edge_hidden if self.edge_feats else 0


@dataclass(frozen=True, kw_only=True)
class Attending(Shared):
    """The options of every model with attention. ``ffn_hidden`` defaults to twice ``hidden``."""

    num_heads: int = 4
    ffn_hidden: int | None = None
    attention_dropout: float = 0.0
    norm_limit: float | None = None
    seed: int = 0

    @property
    def heads(self) -> tuple[int, int, float, float | None]:
        return self.hidden, self.num_heads, self.attention_dropout, self.norm_limit


@dataclass(frozen=True, kw_only=True)
class Hybrid(Shared):
    """The options of the hybrid transformer, which is narrow and deep."""

    hidden: int = 32
    num_layers: int = 8
    num_heads: int = 2
    attention_dropout: float = 0.0
    norm_limit: float | None = None


@dataclass(frozen=True, kw_only=True)
class Molecular(Shared):
    """The options of GPS, whose defaults suit molecules. ``ffn_hidden`` defaults to ``hidden``."""

    num_layers: int = 6
    dropout: float = 0.0
    edge_hidden: int = 16
    num_heads: int = 4
    ffn_hidden: int | None = None
    attention_dropout: float = 0.0
    norm_limit: float | None = None


def _linear(shared: Shared, widths: tuple[int, int]) -> Module:
    return nn.GraphFilter(*widths, order=0)


def _convolution(shared: Shared, widths: tuple[int, int]) -> Module:
    return nn.GraphConv(*widths, shared.direction, shared.edges)


def _polynomial(shared: Shared, widths: tuple[int, int], *, order: int = 3, aggregation: str = "symmetric") -> Module:
    return nn.GraphFilter(*widths, order, aggregation, shared.direction, shared.edges)


def _filter_network(shared: Shared, layer: Part, *, residual: bool = False) -> Module:
    layers = [layer(widths) for widths in layer_widths(shared.in_feats, shared.hidden, shared.num_layers)]
    stack = nn.FilterStack(layers, shared.dropout, residual, shared.repeats)
    return nn.FilterNetwork(shared.in_feats, shared.out_feats, stack, shared.readout, shared.edge_feats)


def _dense(shared: Attending) -> Module:
    return nn.DenseAttention(*shared.heads)


def _sparse(shared: Attending, *, hops: int = 1, max_neighbors: int | None = None) -> Module:
    return nn.SparseAttention(*shared.heads, hops, shared.direction, max_neighbors, shared.seed, shared.edges)


def _gnn(
    shared: Attending,
    *,
    pe_hidden: int = 64,
    pe_layers: int = 2,
    pe_order: int = 3,
    pe_aggregation: str = "symmetric",
    pe_dropout: float = 0.0,
) -> Module:
    check_counts(pe_hidden=pe_hidden, pe_layers=pe_layers)
    filters = pe_hidden, pe_layers, pe_order, pe_aggregation, pe_dropout, shared.direction
    return nn.GNNEncoding(shared.in_feats, shared.hidden, *filters, shared.edges)


def _rpearl(
    shared: Attending,
    *,
    pe_hidden: int = 16,
    pe_layers: int = 3,
    pe_order: int = 1,
    pe_aggregation: str = "symmetric",
    pe_dropout: float = 0.0,
    probes: int = 4,
    eval_probes: int | None = None,
    probe_mean: float = 1.0,
    pe_gain: float = 0.1,
) -> Module:
    check_counts(pe_hidden=pe_hidden, pe_layers=pe_layers)
    filters = pe_hidden, pe_layers, pe_order, pe_aggregation, pe_dropout, shared.direction
    return nn.RPEARL(shared.hidden, *filters, probes, eval_probes, probe_mean, shared.seed, pe_gain)


def _edge_input(shared: Attending) -> tuple[int, nn.EdgeSum | None]:
    edge_sum = nn.EdgeSum(shared.edges, shared.hidden, direction=shared.direction) if shared.edges else None
    return shared.edge_feats, edge_sum


def _encoded(shared: Attending, attention: Part, encoding: Part, *, encoding_only: bool = False) -> Module:
    blocks = [nn.TransformerBlock(attention(), shared.ffn_hidden, shared.dropout) for _ in range(shared.num_layers)]
    rest = encoding(), shared.readout, *_edge_input(shared), encoding_only, shared.repeats
    return nn.GraphTransformer(shared.in_feats, shared.out_feats, blocks, *rest)


def _transformer(shared: Attending, attention: Part) -> Module:
    return _encoded(shared, attention, lambda: None)


def _exphormer(shared: Attending, *, expander_degree: int = 3) -> Module:
    pattern = expander_degree, shared.direction, shared.seed, shared.edges
    attention = [nn.ExphormerAttention(*shared.heads, *pattern) for _ in range(shared.num_layers)]
    rest = shared.ffn_hidden, shared.dropout, shared.readout, *_edge_input(shared), shared.repeats
    return nn.Exphormer(shared.in_feats, shared.out_feats, attention, *rest)


def _hybrid(shared: Hybrid, *, order: int = 1, aggregation: str = "quarter", self_path: bool = True) -> Module:
    hidden, heads = shared.hidden, (shared.num_heads, shared.attention_dropout, shared.norm_limit)
    blocks = [
        nn.HybridBlock(
            hidden,
            nn.GraphFilter(hidden, hidden, order, aggregation, shared.direction, shared.edges, self_path),
            nn.NeighborAttention(hidden, *heads, shared.direction, shared.edges),
            shared.dropout,
            residual=self_path or depth > 0,
        )
        for depth in range(shared.num_layers)
    ]
    return nn.HybridTransformer(
        shared.in_feats, shared.out_feats, blocks, shared.dropout, shared.readout, shared.edge_feats, shared.repeats
    )


def _gps(shared: Molecular, *, walk_steps: int = 20, max_ring: int = 8) -> Module:
    hidden, heads = shared.hidden, (shared.num_heads, shared.attention_dropout, shared.norm_limit)
    blocks = [
        nn.TransformerBlock(
            nn.Beside(hidden, nn.GlobalAttention(hidden, *heads), nn.GINE(hidden, shared.direction, shared.edges)),
            hidden if shared.ffn_hidden is None else shared.ffn_hidden,
            shared.dropout,
        )
        for _ in range(shared.num_layers)
    ]
    encoding = nn.WalkEncoding(hidden, walk_steps, max_ring) if walk_steps or max_ring else None
    return nn.GPS(
        shared.in_feats, shared.out_feats, blocks, encoding, shared.readout, shared.edge_feats, shared.repeats
    )


def _options_of(part: Part) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(part).parameters.values() if each.kind is each.KEYWORD_ONLY]


def _model(description: str, network: Part, *parts: Part) -> Callable[..., Module]:
    """A builder whose signature holds the options of the network and of all its parts."""
    record = inspect.signature(network).parameters["shared"].annotation

    def build(**options: Any) -> Module:
        def bind(function: Part, *arguments: Any) -> Part:
            own = {each.name: options[each.name] for each in _options_of(function) if each.name in options}
            return functools.partial(function, *arguments, **own)

        shared = bind(record)()
        return bind(network, shared)(*(bind(part, shared) for part in parts))

    signature = inspect.Signature([option for each in (record, network, *parts) for option in _options_of(each)])
    build.__doc__, build.__signature__ = description, signature  # type: ignore[attr-defined]
    return build


BUILT_IN = {
    "mlp": _model("A perceptron that ignores the edges.", _filter_network, _linear),
    "gcn": _model("Kipf and Welling's graph convolutional network.", _filter_network, _convolution),
    "tagcn": _model("The graph filter network of the paper's equation 2.", _filter_network, _polynomial),
    "gt": _model("A dense transformer without an encoding.", _transformer, _dense),
    "gt-gnn": _model("A dense transformer with a GNN encoding of the features.", _encoded, _dense, _gnn),
    "gt-rpearl": _model("A dense transformer with the RPEARL encoding.", _encoded, _dense, _rpearl),
    "sgt": _model("A transformer over k-hop neighbourhoods, without an encoding.", _transformer, _sparse),
    "sgt-gnn": _model("A k-hop transformer with a GNN encoding of the features.", _encoded, _sparse, _gnn),
    "sgt-rpearl": _model("The paper's model: a k-hop transformer with RPEARL.", _encoded, _sparse, _rpearl),
    "exphormer": _model("Attention over real edges, an expander and a virtual node.", _exphormer),
    "sgt-hybrid": _model("A deep 1-hop transformer with a self path and a convolution in each layer.", _hybrid),
    "gps": _model("For molecules: a local layer beside dense attention, with random-walk encodings.", _gps),
}
