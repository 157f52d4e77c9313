"""GPS (Rampasek et al., 2022): a local layer beside global attention, on an encoding by random walks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.tracing import untraced
from dgl_gt.graph.edges import flows_of
from dgl_gt.graph.pattern import Pattern
from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.graph.walks import return_probabilities, ring_counts
from dgl_gt.nn.attention import DenseAttention, Pairs
from dgl_gt.nn.edges import EdgeInput, call_part, edge_feats_of, edges_of
from dgl_gt.nn.executor import by_rows
from dgl_gt.nn.layers import Layer, Linear
from dgl_gt.nn.networks import GraphTransformer, TransformerBlock
from dgl_gt.nn.readout import Readout
from dgl_gt.ops import propagate, rectified_sum

_FEW_PAIRS = 64  # a node, on average
_SUM_GAIN = 0.1  # brings the sum over a molecule's normalised atoms to about the scale of one


class WalkEncoding(Layer):
    """A linear map of each node's return probabilities after ``1..steps`` steps, and of its rings up to ``max_ring``.

    Both are exact, and are computed once for a data set and all batches that share with it. No statistics are kept:
    a square root brings out the small probabilities instead.
    """

    def __init__(self, out_feats: int, steps: int = 20, max_ring: int = 8) -> None:
        super().__init__()
        check_counts(least=0, walk_steps=steps, max_ring=max_ring)
        if not (width := steps + max(max_ring - 2, 0)):
            raise ValueError(f"the encoding needs a step, or a max_ring of at least 3, got {steps} and {max_ring}.")
        self.steps, self.max_ring, self.project = steps, max_ring, Linear(width, out_feats)
        self.whole_width = width + 2 * out_feats

    @untraced
    def inputs(self, structure: Structure) -> Tensor:
        """What the map reads, a row a node."""

        def build(whole: Structure) -> Tensor:
            graphs = whole.adjacency("undirected"), whole.sizes
            walks, rings = return_probabilities(*graphs, self.steps), ring_counts(*graphs, self.max_ring)
            return torch.cat([2 * walks.sqrt(), rings.log1p()], 1)

        return structure.by_node(("walks", self.steps, self.max_ring), build).to(self.project.weight)

    def forward(self, graph: Graph, x: Tensor | None = None) -> Tensor:
        """The encodings ``[N, out_feats]``. Features are not read."""
        return self.project(self.inputs(structure_of(graph, x)))


class _Messages(Layer):
    """``add + (x_i + sum_j relu(x_j + e_ij W_e)) W`` for a block of rows. With ``relu``, that follows ``W``."""

    blockwise = True

    def __init__(self, hidden: int, table_width: int, relu: bool) -> None:
        super().__init__()
        self.table_width, self.mix = table_width, Linear(hidden, hidden, relu=relu)
        self.edge_map = nn.Parameter(torch.empty(table_width, hidden)) if table_width else None
        self._initialize()

    def _initialize(self) -> None:
        if self.edge_map is not None:
            nn.init.uniform_(self.edge_map, -(self.table_width**-0.5), self.table_width**-0.5)

    def forward(self, pattern: Pattern, x: Tensor, add: Tensor | None, *, columns: Tensor, table: Any) -> Tensor:
        if self.edge_map is None:
            return self.mix(x + propagate(pattern, columns), add)
        return self.mix(x + rectified_sum(pattern, columns, table, self.edge_map), add)


class GINE(Layer):
    """``y_i = MLP(x_i + sum_j relu(x_j + e_ij W))`` (Hu et al., 2020), over the pairs of ``A + I``.

    Without ``edge_feats`` there is no ``e``. With ``direction="both"``, each flow has its own ``W`` and first layer.
    """

    def __init__(self, hidden: int, direction: str = "undirected", edge_feats: int = 0) -> None:
        super().__init__()
        check_counts(hidden=hidden)
        check_counts(least=0, edge_feats=edge_feats)
        self.hidden, self.flows, self.edge_feats = hidden, flows_of(direction), edge_feats
        width, alone = edge_feats and edge_feats + 1, len(self.flows) == 1
        self.messages = nn.ModuleList(_Messages(hidden, width, relu=alone) for _ in self.flows)
        self.out = Linear(hidden, hidden)

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        structure = structure_of(graph, x)
        edges = edges_of(structure, edge_features, self.edge_feats, x)
        y: Any = None
        for messages, flow in zip(self.messages, self.flows, strict=True):
            if edges is None:
                y = by_rows(messages, structure.neighborhoods(flow, 1), x, y, columns=x.relu(), table=None, overwrite=y)
            else:
                pattern, table = structure.slotted_neighborhoods(flow, 1), edges.table((flow,), 1)
                y = by_rows(messages, pattern, x, y, columns=x, table=table, overwrite=y)
        return by_rows(lambda rows: self.out(rows if len(self.flows) == 1 else rows.relu()), y, overwrite=y)


class GlobalAttention(DenseAttention):
    """``DenseAttention`` that runs a batch of tiny graphs, such as molecules, as one call of the sparse kernel."""

    @untraced
    def patterns(self, structure: Structure) -> list[Pairs]:
        if (
            structure.derived("all pairs", lambda: int(structure.sizes.square().sum()))
            > _FEW_PAIRS * structure.num_nodes
        ):
            return super().patterns(structure)
        return [structure.complete()]


class Beside(Layer):
    """The sum of two modules ``(graph, [N, hidden]) -> [N, hidden]``, to stand for a block's attention."""

    def __init__(self, hidden: int, attention: nn.Module, local: nn.Module) -> None:
        super().__init__()
        self.hidden, self.attention, self.local = hidden, attention, local

    @property
    def edge_feats(self) -> int:
        return edge_feats_of(self.attention, self.local)

    def forward(self, graph: Graph, x: Tensor, edge_features: EdgeInput = None) -> Tensor:
        structure = structure_of(graph, x)
        y = call_part(self.attention, structure, x, edge_features)
        return y + call_part(self.local, structure, x, edge_features)


class GPS(GraphTransformer):
    """A ``GraphTransformer`` whose sum readout is scaled for molecules. Its blocks usually hold a ``Beside``."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        blocks: Sequence[TransformerBlock],
        encoding: nn.Module | None = None,
        readout: str | None = None,
        edge_feats: int = 0,
        repeats: int = 1,
    ) -> None:
        super().__init__(in_feats, out_feats, blocks, encoding, readout, edge_feats, repeats=repeats)
        if readout == "sum":
            self.readout = Readout(readout, _SUM_GAIN)
