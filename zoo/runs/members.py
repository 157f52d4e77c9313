"""The members of a run on one graph: those that read known labels, as many that don't, and one for the blend."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.devices import device_of
from dgl_gt.data.dataset import is_labelled
from dgl_gt.data.strata import generator
from dgl_gt.features.inputs import Inputs
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.projection import Kind, Member
from dgl_gt.graph import make_graph
from dgl_gt.graph.structure import structure_of
from dgl_gt.inference import infer
from dgl_gt.nn import Network
from dgl_gt.tasks import task_of
from dgl_gt.tasks.metrics import prior_logits
from dgl_gt.training.hidden_labels import FOLDS, Steps, hidden_sets
from zoo.runs.course import Course, Lesson
from zoo.runs.pipeline import Fitted
from zoo.runs.protocols import Protocol, Selection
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
    data: Dataset, settings: Settings, fitted: Fitted, labelled: int
) -> tuple[KnownLabels | None, dict[str, Any] | None]:
    """The run's unfitted label columns and the options of its projections, as far as it has them."""
    preprocess, sparse = fitted.preprocess, fitted.sparse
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


class Stage(NamedTuple):
    """What one part of the split may see: its protocol, and the inputs and the data of that protocol's graph.

    The data has the inputs as its features, unless a projection reads those.
    """

    protocol: Protocol
    inputs: Inputs
    data: Dataset

    @classmethod
    def of(cls, protocol: Protocol, inputs: Inputs) -> "Stage":
        features = protocol.data.features if protocol.settings.input_width else inputs.dense
        return cls(protocol, inputs, replace(protocol.data, features=features, edge_features=inputs.edges))


class Members(Course):
    """Those without labels are exactly the members of a run without known labels."""

    def __init__(
        self,
        run: Run,
        training: Dataset,
        validation: Dataset,
        before: Stage,
        trained: Selection,
        after: Stage,
        validated: Selection,
    ) -> None:
        super().__init__(run, training, validation)
        self.before, self.trained, self.validated = _on_device(before, run), trained, validated
        self.after = self.before if after is before else _on_device(after, run)
        self.kinds: list[Kind] = ["labels", "graph"] if self.settings.known_labels else ["graph"]
        self.chooses = self.settings.validate_every < self.settings.epochs  # else validation labels decide nothing
        has_own = before.inputs.sparse is None and (run.pipeline.preprocess.in_feats > 1 or not run.data.featureless)
        self.blends = self.settings.blend and self.chooses and has_own
        self.rows = trained.rows[before.data.labelled[trained.rows]]

    def __len__(self) -> int:
        return len(self.kinds) * self.settings.members + self.blends

    def __iter__(self) -> Iterator[Lesson]:
        settings, task, device = self.settings, self.run.data.task, device_of(self.run.pipeline)
        prior = torch.zeros((), device=device) if task == "regression" else prior_logits(self.training).to(device)
        added = prior if settings.class_weights else 0  # by the trainer
        for kind in self.kinds:
            (steps, inputs), vote = self._steps(kind), None
            for index in range(settings.members):
                member = self._new_member(kind, index, prior - added)
                if member.projection.vote is not None:
                    vote = steps.fit_vote(member.projection, task, added) if vote is None else vote
                    member.projection.vote.detach().copy_(vote)
                yield Lesson(
                    member, partial(self.validate, [member], self.validation, inputs), settings, steps.epochs()
                )
        if self.blends:  # it reads no edge, so it needs no other rows
            schedule = replace(settings, lr=2 * settings.lr, patience=settings.patience and 2 * settings.patience)
            steps = Steps(self.before.inputs, self._labels(self.before), [self.rows], _without_edges, None)
            rows, member = self.validation.labelled.nonzero()[:, 0], self._new_member("own", 0, prior - added)
            validated = self.validation.take(rows), self.after.inputs.take(self.validated.nodes[rows])
            yield Lesson(member, partial(self.validate, [member], *validated), schedule, steps.epochs())

    def enrol(self, model: nn.Module) -> None:
        self.run.pipeline.add(cast(Member, model))

    def _labels(self, stage: Stage) -> Tensor:
        """The known labels, in the units of training."""
        labels, targets = stage.protocol.known_labels(stage.data), self.run.pipeline.targets
        return targets(labels.to(targets.mean)).cpu() if stage.data.task == "regression" else labels

    def _new_member(self, kind: Kind, index: int, prior: Tensor) -> Member:
        """It draws from a seed of its own, and starts from the prior and the votes alone."""
        torch.manual_seed(int(generator(self.settings.seed, f"member {kind} {index}").integers(2**62)))
        member = self.run.pipeline.new_member(kind).to(prior.device)
        if isinstance(member.network, Network) and isinstance(member.network.head, nn.Linear):
            for parameter in member.network.head.parameters():
                nn.init.zeros_(parameter)
        member.projection.prior += prior
        return member

    def _steps(self, kind: Kind) -> tuple[Steps, Inputs]:
        """A kind's steps, and its inputs on the validation graph."""
        (protocol, inputs, data), rows, labels = self.before, self.rows, self._labels(self.before)
        known = self.run.pipeline.known if kind == "labels" else None
        by_neighbors, work = self.settings.train_graph == "neighbors", _label_work(data, known.rank if known else 1)
        count, sets = FOLDS * (8 if work <= _MANY_SETS else 2 if work <= _RIDGES else 1), [rows]
        if known or by_neighbors:
            times = protocol.task.row_times()[rows] if self.settings.split == "time" else None
            sets = hidden_sets(rows, count, generator(self.settings.seed, "hidden"), times)

        def graph_around(rows: Tensor) -> tuple[DGLGraph, Tensor, Tensor | None]:
            selection = protocol.around(rows) if by_neighbors else self.trained
            part = selection.cut(data) if by_neighbors else self.training
            return part.graph, selection.nodes, part.edge_features

        columns, shown = None, self.after.inputs
        if known is not None:
            kernels = known.kernels(structure := structure_of(data.graph), inputs)
            known.fit(structure, kernels, labels, is_labelled(labels).index_fill(0, sets[0], False))
            columns = partial(known, structure, kernels, labels)
            if self.after is not self.before:
                kernels = known.kernels(structure := structure_of(self.after.data.graph), shown)
            shown = shown._replace(
                known=known(structure, kernels, later := self._labels(self.after), is_labelled(later))
            )
        steps = Steps(inputs, labels, sets, graph_around, columns)
        return steps, shown.take(self.validated.nodes, self.validation.edge_features)

    def finish(self) -> None:
        """Choose the smoothing and the blend on validation data, and score all members together."""
        (protocol, inputs, data), pipeline = self.after, self.run.pipeline
        unknown = ~is_labelled(labels := protocol.known_labels(data))
        task = task_of(protocol.scored(protocol.split.val).cut(protocol.data))

        def outputs(kind: Kind) -> Tensor:
            known = labels if kind == "labels" else None
            return pipeline.infer_prepared(data.graph, lambda: inputs, known, unknown, **self.limits).outputs

        own, smoothable = None, self.chooses and data.has_classes and unknown.float().mean() > 1 - _SCARCE
        if self.blends:
            own = infer(pipeline.members[-1], data.graph, inputs._replace(edges=None), **self.limits).outputs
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
        self.run.metrics["val"] = task.score(pipeline.decisions(best))
        self.run.outputs = None if data.dated else best


def _on_device(stage: Stage, run: Run) -> Stage:
    return stage._replace(inputs=stage.inputs.to(device_of(run.pipeline)))


def _without_edges(rows: Tensor) -> tuple[DGLGraph, Tensor, None]:
    return make_graph([], [], len(rows)), rows, None
