"""The ten built-in models. Each is a record of its options, so that an option and its default stand once."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from dgl_gt import nn as layers
from dgl_gt._runtime.checks import check_counts
from dgl_gt.graph.structure import flows_of
from dgl_gt.nn.attention import Attention
from dgl_gt.nn.filters import layer_widths


@dataclass(frozen=True, kw_only=True)
class Model:
    """The options of every model."""

    in_feats: int
    out_feats: int
    hidden: int = 64
    num_layers: int = 2
    dropout: float = 0.1
    readout: str | None = None
    direction: str = "undirected"

    def __post_init__(self) -> None:
        check_counts(in_feats=self.in_feats, hidden=self.hidden, num_layers=self.num_layers)
        flows_of(self.direction)

    def build(self) -> nn.Module:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class MLP(Model):
    """A perceptron that ignores the edges."""

    residual: bool = False

    def filter(self, in_feats: int, out_feats: int) -> layers.GraphFilter:
        return layers.GraphFilter(in_feats, out_feats, order=0)

    def build(self) -> nn.Module:
        filters = [self.filter(*widths) for widths in layer_widths(self.in_feats, self.hidden, self.num_layers)]
        stack = layers.FilterStack(filters, self.dropout, self.residual)
        return layers.FilterNetwork(self.in_feats, self.out_feats, stack, self.readout)


@dataclass(frozen=True, kw_only=True)
class GCN(MLP):
    """Kipf and Welling's graph convolutional network."""

    def filter(self, in_feats: int, out_feats: int) -> layers.GraphFilter:
        return layers.GraphConv(in_feats, out_feats, self.direction)


@dataclass(frozen=True, kw_only=True)
class TAGCN(MLP):
    """The graph filter network of the paper's equation 2."""

    order: int = 3
    aggregation: str = "symmetric"

    def filter(self, in_feats: int, out_feats: int) -> layers.GraphFilter:
        return layers.GraphFilter(in_feats, out_feats, self.order, self.aggregation, self.direction)


@dataclass(frozen=True, kw_only=True)
class Attending(Model):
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
class GT(Attending):
    """A dense transformer without an encoding."""

    def attention(self) -> Attention:
        return layers.DenseAttention(*self.heads)

    def encoding(self) -> nn.Module | None:
        return None

    def build(self) -> nn.Module:
        blocks = [
            layers.TransformerBlock(self.attention(), self.ffn_hidden, self.dropout) for _ in range(self.num_layers)
        ]
        return layers.GraphTransformer(self.in_feats, self.out_feats, blocks, self.encoding(), self.readout)


@dataclass(frozen=True, kw_only=True)
class GTGNN(GT):
    """A dense transformer with a GNN encoding of the features."""

    pe_hidden: int = 64
    pe_layers: int = 2
    pe_order: int = 3
    pe_aggregation: str = "symmetric"
    pe_dropout: float = 0.0

    @property
    def gnn(self) -> tuple[int, int, int, str, float, str]:
        check_counts(pe_hidden=self.pe_hidden, pe_layers=self.pe_layers)
        return self.pe_hidden, self.pe_layers, self.pe_order, self.pe_aggregation, self.pe_dropout, self.direction

    def encoding(self) -> nn.Module | None:
        return layers.GNNEncoding(self.in_feats, self.hidden, *self.gnn)


@dataclass(frozen=True, kw_only=True)
class GTRPEARL(GTGNN):
    """A dense transformer with the RPEARL encoding."""

    pe_hidden: int = 16
    pe_layers: int = 3
    pe_order: int = 1
    pe_aggregation: str = "sum"
    probes: int = 4
    eval_probes: int | None = None
    probe_mean: float = 1.0

    def encoding(self) -> nn.Module | None:
        return layers.RPEARL(self.hidden, *self.gnn, self.probes, self.eval_probes, self.probe_mean, self.seed)


@dataclass(frozen=True, kw_only=True)
class SGT(GT):
    """A transformer over k-hop neighbourhoods, without an encoding."""

    hops: int = 1
    max_neighbors: int | None = None

    def attention(self) -> Attention:
        return layers.SparseAttention(*self.heads, self.hops, self.direction, self.max_neighbors, self.seed)


@dataclass(frozen=True, kw_only=True)
class SGTGNN(SGT, GTGNN):
    """A k-hop transformer with a GNN encoding of the features."""


@dataclass(frozen=True, kw_only=True)
class SGTRPEARL(SGT, GTRPEARL):
    """A k-hop transformer with the RPEARL encoding: the paper's model."""


@dataclass(frozen=True, kw_only=True)
class Exphormer(Attending):
    """Attention over real edges, an expander and a virtual node."""

    expander_degree: int = 3

    def build(self) -> nn.Module:
        pattern = self.expander_degree, self.direction, self.seed
        attention = [layers.ExphormerAttention(*self.heads, *pattern) for _ in range(self.num_layers)]
        return layers.Exphormer(self.in_feats, self.out_feats, attention, self.ffn_hidden, self.dropout, self.readout)


def _builder(model: type[Model]) -> Callable[..., nn.Module]:
    @functools.wraps(model, updated=())  # takes on the record's signature and description
    def build(**options: Any) -> nn.Module:
        return model(**options).build()

    return build


_MODELS: dict[str, type[Model]] = {
    "mlp": MLP,
    "gcn": GCN,
    "tagcn": TAGCN,
    "gt": GT,
    "gt-gnn": GTGNN,
    "gt-rpearl": GTRPEARL,
    "sgt": SGT,
    "sgt-gnn": SGTGNN,
    "sgt-rpearl": SGTRPEARL,
    "exphormer": Exphormer,
}
BUILT_IN = {name: _builder(model) for name, model in _MODELS.items()}
