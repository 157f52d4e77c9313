"""Predicting with several members, and with known labels as inputs, so that no row reads its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.blocks import Filling
from dgl_gt.data.dataset import is_labelled
from dgl_gt.features.inputs import Inputs, Streamed
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.projection import Member
from dgl_gt.features.similarity import diffused
from dgl_gt.graph import make_graph
from dgl_gt.graph.hashing import hash_keys
from dgl_gt.graph.structure import Structure, structure_of
from dgl_gt.inference.meter import Meter, cells_of
from dgl_gt.inference.run import Outputs, infer
from dgl_gt.inference.scope import Scope
from dgl_gt.memory import IN_ORDER, allocate, set_aside

RunNetwork = Callable[[nn.Module, DGLGraph, Callable[[], Tensor], Tensor | None], Outputs]
"""Runs a network on a graph, given a function that makes its features, and its edge features."""

_LEAST_SHARE = 0.25  # of the labels in training. With fewer, members that read none do better
_FOLDS, _FOLDS_WHEN_LARGE, _LARGE = 4, 2, 500_000


def in_blocks_with(options: dict[str, Any]) -> RunNetwork:
    """``infer`` with these options."""
    return lambda network, graph, x, edges: infer(network, graph, x, edges, **options)


def run_networks(
    networks: Sequence[nn.Module],
    scope: Scope,
    make_inputs: Callable[[], Inputs | Streamed],
    width: int,
    run: RunNetwork,
    meter: Meter,
    blend: tuple[nn.Module, float] | None = None,
) -> Outputs:
    """The mean outputs of networks that read the ``width`` dense inputs themselves, and the first one's embeddings.

    ``blend`` is a model that takes the same arguments whole, and its share of the outputs.
    """
    rows = scope.graph.num_nodes()
    meter.plan(rows * width + sum(cells_of(each, rows) for each in networks))
    with meter.stage(rows * width):
        inputs = make_inputs()
        inputs = inputs.whole() if scope.nodes is None else inputs.take(scope.nodes, scope.edges(inputs.edges))
    shares, edges, found = [inputs.dense] * len(networks), inputs.edges, []
    second = None if blend is None else blend[0](scope.graph, inputs.dense, edges)
    del inputs  # the last network takes the only reference, so that it can free them
    for network in networks:
        with meter.network(network, rows):
            found.append(run(network, scope.graph, shares.pop, edges))
    mean = torch.stack([each.outputs for each in found]).mean(0) if found[1:] else found[0].outputs
    return found[0]._replace(outputs=mean if second is None or blend is None else mean.lerp(second.to(mean), blend[1]))


def has_enough(known: KnownLabels | None, labels: Tensor | None) -> bool:
    """Whether so many nodes have labels that the members that read them should predict."""
    if known is None or labels is None:
        return False
    return bool(is_labelled(labels).float().mean() >= _LEAST_SHARE * float(known.share))


def smoothed(structure: Structure, outputs: Tensor, labels: Tensor | None, visible: Tensor) -> Tensor:
    """Class logits after diffusing their probabilities, with those of the visible rows set to their labels."""
    probabilities = outputs.softmax(1)
    if labels is not None:
        own = F.one_hot(labels.clamp(min=0), outputs.shape[1]).to(outputs)
        probabilities = own.where(visible[:, None].to(outputs.device), probabilities)
    return diffused(structure, probabilities, loops=True).clamp(min=1e-12).log()


class Ensemble:
    """Members of one kind on one graph, with their inputs projected once. With ``known`` they read labels.

    Attributes:
        own: the outputs of the member ``alone``, which reads only a node's own features.
    """

    def __init__(
        self,
        members: Sequence[Member],
        alone: Member | None,
        known: KnownLabels | None,
        scope: Scope,
        make_inputs: Callable[[], Inputs | Streamed],
        run: RunNetwork,
        meter: Meter | None = None,
        passes: int = 1,
    ) -> None:
        self.members, self.known, self.scope, self.run, self.meter = members, known, scope, run, meter or Meter()
        self.rows, self.structure = scope.graph.num_nodes(), structure_of(scope.whole)
        self.label_cells = 0 if known is None else 4 * self.rows * known.width
        self.meter.plan(passes * (self.label_cells + sum(cells_of(each.network, self.rows) for each in members)))
        self.meter.plan(input_cells := self.rows * members[0].projection.dense.in_features)
        with self.meter.stage(input_cells):
            if isinstance(inputs := make_inputs(), Streamed) and (scope.nodes is None or (known and known.ridges)):
                inputs = inputs.whole_if_small()
            self.kernels = [] if known is None else known.kernels(self.structure, inputs)
            self.edges = scope.edges(inputs.edges)
            if scope.nodes is not None:
                inputs = inputs.take(scope.nodes)
            if isinstance(inputs, Streamed):
                self.members = [each.folded() for each in members]
            project = self._streamed if isinstance(inputs, Streamed) else self._whole
            self.projected, self.own = project(inputs, alone)  # type: ignore[arg-type]

    def _whole(self, inputs: Inputs, alone: Member | None) -> tuple[list[Tensor], Tensor | None]:
        projected = [member.projection(inputs) for member in self.members]
        if alone is None:
            return projected, None
        outputs = self.run(alone.network, self.scope.graph, functools.partial(alone.projection, inputs), None).outputs
        return projected, alone.projection.finish(outputs, alone.projection.prior)

    def _streamed(self, inputs: Streamed, alone: Member | None) -> tuple[list[Tensor], Tensor | None]:
        projections = [member.projection for member in self.members]
        prior, width = projections[0].prior, len(projections[0].dense.weight)
        filling, projected = [Filling(prior, self.rows, width) for _ in projections], list[Tensor]()
        own = None if alone is None else prior.new_empty(self.rows, len(prior))
        for rows, columns, values in inputs.pieces():
            if columns is not None:
                projected = projected or [each.whole() for each in filling]
                for projection, h in zip(projections, projected, strict=True):
                    h[rows] = projection.of_piece(columns, values, h[rows])
            else:
                for projection, each in zip(projections, filling, strict=True):
                    each.put(rows, projection.of_piece(None, values))
                if alone is not None and own is not None:
                    own[rows] = alone(make_graph([], [], len(values)), Inputs(values))
            self.meter.advance(values.numel())
        projected = projected or [each.whole() for each in filling]
        for projection, h in zip(projections, projected, strict=True):
            if projection.sparse is not None and inputs.sparse is not None:
                h += inputs.sparse.times(projection.sparse)
        return [set_aside(h, IN_ORDER) for h in projected], None if own is None else own.cpu()

    def __call__(self, labels: Tensor | None, visible: Tensor) -> Outputs:
        """The members' mean outputs given the ``visible`` labels, and the first one's embeddings."""
        with self.meter.stage(self.label_cells):
            inputs, votes = self._with_labels(labels, visible)
        outputs, embeddings = [], list[Tensor | None]()
        for member, voted in zip(self.members, votes, strict=True):
            with self.meter.network(member.network, self.rows):  # it takes the only reference, and can free its input
                result = self.run(member.network, self.scope.graph, functools.partial(inputs.pop, 0), self.edges)
            outputs.append(member.projection.finish(result.outputs, voted))
            embeddings = embeddings or [result.embeddings]
        return Outputs(torch.stack(outputs).mean(0) if outputs[1:] else outputs[0], embeddings[0])

    def _with_labels(self, labels: Tensor | None, visible: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each member's inputs, and its linear model's outputs."""
        projections = [member.projection for member in self.members]
        if self.known is None or labels is None:
            return list(self.projected), [each.prior for each in projections]
        inputs = [allocate(h, *h.shape, share=IN_ORDER) for h in self.projected]
        votes = [allocate(each.prior, self.rows, len(each.prior), share=IN_ORDER) for each in projections]
        for rows, columns in self.known.blocks(self.structure, self.kernels, labels, visible, self.scope.nodes):
            for projection, h, x, voted in zip(projections, self.projected, inputs, votes, strict=True):
                x[rows], voted[rows] = projection.with_labels(h[rows], columns), projection.voted(columns)
        return inputs, votes


def run_members(
    members: Sequence[Member],
    known: KnownLabels | None,
    scope: Scope,
    make_inputs: Callable[[], Inputs | Streamed],
    labels: Tensor | None,
    run: RunNetwork,
    *,
    smooth: bool = False,
    blend: tuple[Member, float] | None = None,
    wanted: Tensor | None = None,
    meter: Meter | None = None,
) -> Outputs:
    """The members' mean outputs for the scope, and the first one's embeddings. With ``known``, they read ``labels``.

    Unlabelled rows read all labels. The labelled ones are dealt into folds by their keys, and each fold is predicted in
    a pass from which its labels are absent. ``wanted``, boolean ``[N]``, saves the passes that hold no wanted row.
    ``blend`` is a member that reads only a node's own features, and its share of the outputs.
    """
    structure = structure_of(scope.whole)
    labelled = torch.zeros(structure.num_nodes, dtype=torch.bool) if labels is None else is_labelled(labels)
    fold = torch.full((structure.num_nodes,), -1, dtype=torch.int8)
    if labels is not None:
        folds = _FOLDS if structure.num_nodes <= _LARGE else _FOLDS_WHEN_LARGE
        drawn = hash_keys(structure.keys.numpy(), 1, range(1))[:, 0] % folds
        fold = torch.from_numpy(drawn.astype("int8")).where(labelled, -1)
    counts = ((fold if wanted is None or not wanted.any() else fold[wanted]) + 1).bincount(minlength=1)
    numbers = (counts.nonzero()[:, 0] - 1).tolist() or [-1]
    ensemble = Ensemble(members, blend and blend[0], known, scope, make_inputs, run, meter, len(numbers))

    def predict(number: int) -> Outputs:
        mean, embeddings = ensemble(labels, visible := labelled & (fold != number))
        mean = smoothed(structure, mean, labels, visible) if smooth else mean
        return Outputs(mean if ensemble.own is None or blend is None else mean.lerp(ensemble.own, blend[1]), embeddings)

    result = predict(numbers[0])
    for number in numbers[1:]:
        rows = ((fold if scope.nodes is None else fold[scope.nodes]) == number).nonzero()[:, 0]
        for kept, new in zip(result, predict(number), strict=True):
            if kept is not None and new is not None:
                kept[rows] = new[rows]
    return result
