"""The members of a run on one graph: those that read known labels, as many that don't, and one for the blend."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from dgl_gt import Dataset
from dgl_gt._runtime.devices import device_of
from dgl_gt.data.dataset import is_labelled
from dgl_gt.data.strata import generator
from dgl_gt.features.inputs import Inputs, Streamed
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.projection import Kind, Member
from dgl_gt.graph import make_graph
from dgl_gt.graph.structure import structure_of
from dgl_gt.inference.ensemble import Ensemble, in_blocks_with, smoothed
from dgl_gt.inference.scope import Scope
from dgl_gt.memory import release
from dgl_gt.nn import Network
from dgl_gt.tasks import task_of
from dgl_gt.tasks.base import BaseTask
from dgl_gt.tasks.metrics import prior_logits
from dgl_gt.training.hidden_labels import Part, Steps
from zoo.runs.course import SHARES, Course, Lesson
from zoo.runs.pipeline import Fitted
from zoo.runs.protocols import Protocol, Selection
from zoo.runs.run import Run
from zoo.runs.settings import Settings
from zoo.runs.steps import Plan, in_steps, label_form

_SCARCE = 0.1  # of the nodes with a known label, below which diffusing the outputs is tried


def projection_parts(
    data: Dataset, settings: Settings, fitted: Fitted, labelled: int
) -> tuple[KnownLabels | None, dict[str, Any] | None]:
    """The run's unfitted label columns and the options of its projections, as far as it has them."""
    preprocess, sparse = fitted.preprocess, fitted.sparse
    form = label_form(data, 0 if data.featureless else preprocess.own_width)
    options = {
        "width": settings.input_width,
        "in_feats": preprocess.own_width if sparse is None else len(sparse.dense),
        "dense_width": preprocess.width,
        "sparse_width": 0 if sparse is None else len(sparse.scale),
        "num_classes": data.num_classes,
        "dropout": settings.input_dropout,
        "penalty": settings.input_penalty / labelled**0.5,
    }
    known = KnownLabels(data.num_classes, **form) if settings.known_labels else None
    return known, options if settings.input_width else None


class Stage(NamedTuple):
    """What one part of the split may see: its protocol, and the inputs and the data of that protocol's graph.

    The data has the inputs as its features, unless a projection reads those.
    """

    protocol: Protocol
    inputs: Inputs | Streamed
    data: Dataset

    @classmethod
    def of(cls, protocol: Protocol, inputs: Inputs | Streamed) -> "Stage":
        features = protocol.data.features if protocol.settings.input_width else inputs.whole().dense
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
        plans: dict[Kind, Plan],
    ) -> None:
        super().__init__(run, training, validation)
        self.before, self.validated = _on_device(before, run), validated
        self.after = self.before if after is before else _on_device(after, run)
        self.plans, self.kinds = plans, list(plans)
        has_own = before.inputs.sparse is None and (run.pipeline.preprocess.in_feats > 1 or not run.encoded.featureless)
        self.blends = self.settings.blend and self.settings.chooses and has_own
        self.rows = trained.rows[before.data.labelled[trained.rows]]

    def __len__(self) -> int:
        return len(self.kinds) * self.settings.members + self.blends

    def __iter__(self) -> Iterator[Lesson]:
        settings, task, device = self.settings, self.training.task, device_of(self.run.pipeline)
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
            parts = in_steps(self.rows) if settings.train_graph == "neighbors" else [self.rows]
            sets = [(self.rows, [Part(make_graph([], [], len(rows)), rows, None, rows) for rows in parts])]
            steps = Steps(self.before.inputs, self._labels(self.before), sets, None)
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
        (_, inputs, data), labels, plan = self.before, self._labels(self.before), self.plans[kind]
        known = self.run.pipeline.known if kind == "labels" else None

        def part(selection: Selection) -> Part:
            cut = selection.cut(data) if self.settings.train_graph == "neighbors" else self.training
            return Part(cut.graph, selection.nodes, cut.edge_features, selection.rows)

        columns, shown = None, self._shown()
        if known is not None:
            kernels = known.kernels(structure := structure_of(data.graph), inputs)
            known.fit(structure, kernels, labels, is_labelled(labels).index_fill(0, plan[0][0], False))
            columns = partial(known, structure, kernels, labels)
            if self.after is not self.before:
                kernels = known.kernels(structure := structure_of(self.after.data.graph), self.after.inputs)
            later = self._labels(self.after)
            shown = shown._replace(known=known(structure, kernels, later, is_labelled(later), self.validated.nodes))
        return Steps(inputs, labels, [(rows, [*map(part, graphs)]) for rows, graphs in plan], columns), shown

    def _shown(self) -> Inputs:
        return self.after.inputs.take(self.validated.nodes, self.validation.edge_features)

    def finish(self) -> None:
        """Choose the smoothing and the blend on validation data, and score all members together.

        The first kind is scored on the whole graph. The other's blend is chosen on the validation graph.
        """
        (protocol, inputs, data), pipeline = self.after, self.run.pipeline
        known = is_labelled(self._labels(self.after))
        smoothable = bool(self.settings.chooses and data.has_classes and known.float().mean() < _SCARCE)
        task = task_of(protocol.scored(protocol.split.val).cut(protocol.data))
        if self.kinds[1:] and smoothable:
            self._choose("graph", task, inputs, torch.zeros_like(known), smoothable)
        elif self.kinds[1:] and self.blends:
            self._choose("graph", task_of(self.validation), self._shown(), known[:0], smoothable)
        inputs = inputs.holding(None) if isinstance(inputs, Streamed) else inputs
        self.before = self.after = Stage(protocol, inputs, data)  # frees the rows that were held
        release()
        best = self._choose(self.kinds[0], task, inputs, known, smoothable)
        self.run.metrics["val"] = task.score(pipeline.decisions(best))
        self.run.outputs = None if data.dated else best

    def _choose(
        self, kind: Kind, task: BaseTask, inputs: Inputs | Streamed, visible: Tensor, smoothable: bool
    ) -> Tensor:
        """A kind's outputs on the task's graph, once its smoothing and its blend are settled."""
        pipeline, graph = self.run.pipeline, task.data.graph
        known, labels = (pipeline.known, self._labels(self.after)) if kind == "labels" else (None, None)
        alone, run = pipeline.of_kind("own")[0] if self.blends else None, in_blocks_with(self.limits)

        def final(outputs: Tensor) -> Tensor:
            return pipeline.targets.invert(outputs.to(pipeline.targets.mean)).cpu()

        with torch.no_grad():
            ensemble = Ensemble(pipeline.of_kind(kind), alone, known, Scope.of(graph), lambda: inputs, run)
            best = final(plain := ensemble(labels, visible).outputs)
        if smoothable:
            smooth = final(smoothed(structure_of(graph), plain, labels, visible))
            if (task.score(pipeline.decisions(smooth)) or 0) > (task.score(pipeline.decisions(best)) or 0):
                pipeline.smoothed.add(kind)
                best = smooth
        if ensemble.own is None:
            return best
        own, rows = final(ensemble.own), task.data.labelled.nonzero()[:, 0]
        some, others, labels = best[rows], own[rows], task.data.labels[rows]
        pipeline.blends[kind] = min(SHARES, key=lambda share: float(task.loss(some.lerp(others, share), labels)))
        return best.lerp(own, pipeline.blends[kind])


def _on_device(stage: Stage, run: Run) -> Stage:
    return stage._replace(inputs=stage.inputs.to(device_of(run.pipeline)))
