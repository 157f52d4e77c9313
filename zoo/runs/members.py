"""The members of a run on one graph: those that read known labels, as many that don't, and one for the blend."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.devices import device_of
from dgl_gt.data.dataset import is_labelled, only_rows
from dgl_gt.data.strata import generator
from dgl_gt.features.inputs import Inputs
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.features.projection import Kind, Member
from dgl_gt.features.sparse import SparseColumns
from dgl_gt.graph import make_graph
from dgl_gt.graph.structure import structure_of
from dgl_gt.inference import infer
from dgl_gt.nn import Network
from dgl_gt.tasks import task_of
from dgl_gt.tasks.metrics import prior_logits
from dgl_gt.training import Schedule
from dgl_gt.training.hidden_labels import FOLDS, Steps, hidden_sets
from zoo.runs.protocols import Selection
from zoo.runs.run import Run
from zoo.runs.settings import Settings

# In the units of ``_label_work``: up to which there are many hidden sets, and up to which there are ridge regressions.
_MANY_SETS, _RIDGES = 3e6, 5e7
_MOST_RANK, _LEAST_RANK = 48, 16
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_SCARCE = 0.1  # of the nodes with a known label, below which diffusing the outputs is tried


def _label_work(data: Dataset, rank: int) -> int:
    """What one set of label columns costs, in messages."""
    return (data.graph.num_edges() * (1 + data.directed) + 4 * data.graph.num_nodes()) * (rank + 1)


def projection_parts(
    data: Dataset, settings: Settings, preprocess: Preprocessor, sparse: SparseColumns | None, labelled: int
) -> tuple[KnownLabels | None, dict[str, Any] | None]:
    """The run's unfitted label columns and the options of its projections, as far as it has them."""
    rank = min(data.num_classes, _MOST_RANK if _label_work(data, _MOST_RANK) <= _RIDGES else _LEAST_RANK)
    ridges, in_feats = _label_work(data, rank) <= _RIDGES, 0 if data.featureless else preprocess.own_width
    options = {
        "width": settings.input_width,
        "in_feats": preprocess.own_width if sparse is None else len(sparse.dense),
        "dense_width": preprocess.width,
        "sparse_width": 0 if sparse is None else len(sparse.scale),
        "num_classes": data.num_classes,
        "dropout": settings.input_dropout,
        "penalty": settings.input_penalty / labelled**0.5,
    }
    known = KnownLabels(data.num_classes, rank, data.directed, ridges, in_feats) if settings.known_labels else None
    return known, options if settings.input_width else None


class Lesson(NamedTuple):
    """An untrained member, its schedule and epochs, and its validation graph with the inputs there."""

    member: Member
    schedule: Schedule
    epochs: Iterator[Any]
    validation: Dataset
    validation_inputs: Inputs


class Members:
    """What the members train on. Those without labels are exactly the members of a run without known labels."""

    def __init__(self, run: Run, inputs: Inputs, trained: Selection, validation: Dataset, validated: Selection) -> None:
        self.run, self.inputs, self.trained = run, inputs, trained
        self.validation, self.validated = validation, validated
        self.settings, self.labels = run.protocol.settings, run.protocol.known_labels(run.data)
        self.kinds: list[Kind] = ["labels", "graph"] if self.settings.known_labels else ["graph"]
        self.chooses = self.settings.validate_every < self.settings.epochs  # else validation labels decide nothing
        self.blends = self.settings.blend and self.chooses and inputs.sparse is None and not run.data.featureless
        self.rows = trained.rows[is_labelled(self.labels)[trained.rows]]

    def __len__(self) -> int:
        return len(self.kinds) * self.settings.members + self.blends

    def __iter__(self) -> Iterator[Lesson]:
        """The caller trains each member before it asks for the next."""
        pipeline, settings, task = self.run.pipeline, self.settings, self.run.data.task
        self.inputs, labels = self.inputs.to(device := device_of(pipeline)), self.labels
        if task == "regression":
            labels, prior = pipeline.targets(labels.to(device)).cpu(), torch.zeros((), device=device)
        else:
            prior = prior_logits(replace(self.run.data, labels=only_rows(labels, self.rows))).to(device)
        added = prior if settings.class_weights else 0  # by the trainer
        for kind in self.kinds:
            (steps, validation_inputs), vote = self._steps(kind, labels), None
            for index in range(settings.members):
                member = self._new_member(kind, index, prior - added)
                if member.projection.vote is not None:
                    vote = steps.fit_vote(member.projection, task, added) if vote is None else vote
                    member.projection.vote.detach().copy_(vote)
                yield Lesson(member, settings, steps.epochs(), self.validation, validation_inputs)
        if self.blends:  # it reads no edge, so it needs no other rows
            schedule = replace(settings, lr=2 * settings.lr, patience=settings.patience and 2 * settings.patience)
            steps = Steps(self.inputs, labels, [self.rows], lambda rows: (make_graph([], [], len(rows)), rows), None)
            rows = self.validation.labelled.nonzero()[:, 0]
            inputs = self.inputs.take(self.validated.nodes[rows])
            yield Lesson(
                self._new_member("own", 0, prior - added), schedule, steps.epochs(), self.validation.take(rows), inputs
            )

    def _new_member(self, kind: Kind, index: int, prior: Tensor) -> Member:
        """It draws from a seed of its own, and starts from the prior and the votes alone."""
        torch.manual_seed(int(generator(self.settings.seed, f"member {kind} {index}").integers(2**62)))
        member = self.run.pipeline.new_member(kind).to(prior.device)
        if isinstance(member.network, Network) and isinstance(member.network.head, nn.Linear):
            for parameter in member.network.head.parameters():
                nn.init.zeros_(parameter)
        member.projection.prior += prior
        return member

    def _steps(self, kind: Kind, labels: Tensor) -> tuple[Steps, Inputs]:
        """A kind's steps, and its inputs on the validation graph."""
        protocol, structure, rows = self.run.protocol, structure_of(self.run.data.graph), self.rows
        known, labelled = self.run.pipeline.known if kind == "labels" else None, is_labelled(labels)
        by_neighbors = self.settings.train_graph == "neighbors"
        work = _label_work(self.run.data, known.rank if known else 1)
        count = FOLDS * (8 if work <= _MANY_SETS else 2 if work <= _RIDGES else 1)
        sets = hidden_sets(rows, count, generator(self.settings.seed, "hidden")) if known or by_neighbors else [rows]
        fixed = functools.cache(lambda: self.trained.cut(protocol.data).graph)

        def graph_around(rows: Tensor) -> tuple[DGLGraph, Tensor]:
            selection = protocol.around(rows) if by_neighbors else self.trained
            return selection.graph if by_neighbors else fixed(), selection.nodes

        if known is None:
            return Steps(self.inputs, labels, sets, graph_around, None), self.inputs.take(self.validated.nodes)
        kernels = known.kernels(structure, self.inputs)
        known.fit(structure, kernels, labels, labelled.index_fill(0, sets[0], False))
        columns = functools.partial(known, structure, kernels, labels)
        validation_inputs = self.inputs._replace(known=columns(labelled)).take(self.validated.nodes)
        return Steps(self.inputs, labels, sets, graph_around, columns), validation_inputs

    def finish(self) -> Tensor:
        """Choose the smoothing and the blend on validation data. Returns the outputs of rows with no known label."""
        data, pipeline, protocol = self.run.data, self.run.pipeline, self.run.protocol
        unknown = ~is_labelled(self.labels)
        task = task_of(protocol.scored(protocol.split.val).cut(protocol.data))
        options: dict[str, Any] = {"precision": self.settings.precision, "max_hours": self.settings.max_hours}

        def outputs(kind: Kind) -> Tensor:
            labels = self.labels if kind == "labels" else None
            return pipeline.infer_prepared(data.graph, lambda: self.inputs, labels, unknown, **options).outputs

        own, smoothable = None, self.chooses and data.has_classes and unknown.float().mean() > 1 - _SCARCE
        if self.blends:
            own = infer(pipeline.members[-1], data.graph, self.inputs, **options).outputs
            own = pipeline.targets.invert(own.to(pipeline.targets.mean)).cpu()
        for kind in reversed(self.kinds if self.blends or smoothable else self.kinds[:1]):
            best = outputs(kind)
            if smoothable:
                pipeline.smoothed.add(kind)
                plain, best = best, outputs(kind)
                if (task.score(pipeline.decisions(best)) or 0) <= (task.score(pipeline.decisions(plain)) or 0):
                    pipeline.smoothed.remove(kind)
                    best = plain
            if own is not None:
                losses = {share: float(task.loss(best.lerp(own, share), task.data.labels)) for share in _SHARES}
                pipeline.blends[kind] = min(_SHARES, key=losses.__getitem__)
                best = best.lerp(own, pipeline.blends[kind])
        return best
