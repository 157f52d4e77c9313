"""A model together with everything that was fitted around it."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.devices import device_of
from dgl_gt.data.source import Source, skeleton_of
from dgl_gt.features.inputs import Inputs
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.features.projection import Kind, Member, Projection
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.scaling import Scaler
from dgl_gt.features.sparse import SparseColumns
from dgl_gt.graph.foreign import as_dgl
from dgl_gt.graph.structure import structure_of
from dgl_gt.inference import Outputs, infer
from dgl_gt.inference.ensemble import RunNetwork, has_enough, run_members
from dgl_gt.inference.mode import evaluating
from dgl_gt.summary import degree_summary
from dgl_gt.tasks import task_of
from dgl_gt_datasets import TableEncoding, tables
from zoo.models import registry
from zoo.runs.description import Description

_FAR = 2.0  # a ratio of mean degrees
_OWN_NETWORK = {"name": "mlp", "hidden": 64, "num_layers": 3, "dropout": 0.1, "residual": True}


class Pipeline(nn.Module):
    """A model with its fitted preprocessing and label names. It takes a graph and raw features, as a model does.

    It gives calibrated logits, or for regression values in the labels' units. Nothing is refitted when it runs.

    Attributes:
        model, others: its members' networks. Each has a place in ``projections`` and ``kinds``, if it has those.
        smoothed: the kinds of member whose outputs are diffused.
        blends: by kind, the share of the outputs that the member of the kind ``own`` gives.
    """

    def __init__(
        self,
        model: nn.Module,
        description: Description,
        preprocess: Preprocessor | None = None,
        targets: Scaler | None = None,
        sparse: SparseColumns | None = None,
        known: KnownLabels | None = None,
    ) -> None:
        super().__init__()
        self.model, self.description = model, description
        self.kinds, self.smoothed, self.blends = list[Kind](), set[Kind](), dict[Kind, float]()
        self.others, self.projections = nn.ModuleList(), nn.ModuleList()
        if sparse is None and description.sparse is not None:
            sparse = SparseColumns(**description.sparse)
        if known is None and description.known_labels is not None:
            known = KnownLabels(description.num_classes, **description.known_labels)
        self.sparse, self.known = sparse, known
        ranks = Ranks(description.ranks) if description.ranks else None
        self.preprocess = preprocess or Preprocessor(
            sparse.width if sparse else description.in_feats, description.context, ranks
        )
        self.targets = targets or Scaler(description.num_classes)  # the labels' units, or the classes' prior

    def new_member(self, kind: Kind) -> Member:
        """An untrained member. That of the kind ``own`` is a perceptron, and the others are like ``model``."""
        options, config = dict(self.description.projection or {}), registry.config(self.model)
        if kind == "own":
            options |= {"dense_width": self.preprocess.own_width, "dropout": 0.0}
            config = {name: config[name] for name in ("in_feats", "out_feats")} | _OWN_NETWORK
        return Member(registry.build(**config), Projection(self.known if kind == "labels" else None, **options), kind)

    def add(self, member: Member) -> None:
        """Let a member take part. The first one's network becomes ``model``."""
        if self.projections:
            self.others.append(member.network)
        else:
            self.model = member.network
        self.projections.append(member.projection)
        self.kinds.append(member.kind)

    @property
    def members(self) -> list[Member]:
        return [Member(*parts) for parts in zip([self.model, *self.others], self.projections, self.kinds, strict=False)]  # type: ignore[arg-type]

    @property
    def class_names(self) -> list[str]:
        """A name for each output."""
        return self.description.class_names or [str(index) for index in range(self.description.num_classes)]

    def read_tables(
        self, nodes: Any = None, edges: Any = None, *, labels: bool = True, **options: Any
    ) -> "tables.Tables":
        """Read tables as those of training were read. ``options`` are those of ``dgl_gt_datasets.read_tables``.

        With ``labels=False`` the label and split columns are not checked, so they may hold anything.
        """
        saved = self.description.tables["read_options"] if self.description.tables else {"for_prediction": True}
        options = {**saved, **options}
        if not labels:
            unread = [options.pop(name, None) or name for name in ("label", "split")] + [options.get("ignore", [])]
            options["ignore"] = [name for names in unread for name in ([names] if isinstance(names, str) else names)]
        return tables.read_tables(nodes, edges, **options)

    @property
    def encoding(self) -> TableEncoding | None:
        """How tables become its features and classes, if they can."""
        trained, names = self.description, tuple(self.class_names)
        if trained.tables is not None:
            return TableEncoding.from_json(trained.tables)
        return TableEncoding((), trained.task, trained.metric, names, names, {}) if trained.featureless else None

    def encode(self, source: Source, *, labels: bool = True) -> tuple[Dataset, list[str]]:
        """The data with the features that it takes and, with ``labels``, its classes; and notes on what differs."""
        trained = self.description
        if (level := skeleton_of(source).level) != trained.level:
            raise ValueError(f"the model predicts for each {trained.level}, but this data has a row for each {level}.")
        data, notes = source.encode(self.encoding, labels=labels)
        if trained.featureless:
            data = replace(data, features=torch.ones(data.graph.num_nodes(), 1))
        elif trained.tables is not None and data.name != trained.run["dataset"]:
            raise ValueError(f"the model was trained on tables, whose columns {data.name} lacks. Give it tables.")
        degree = degree_summary(data.graph)["mean_degree"]
        if (usual := trained.mean_degree) is not None and max(degree, usual) > _FAR * min(degree, usual):
            notes.append(
                f"The mean degree is {degree:.3g} here and was {usual:.3g} in training, so predictions may be worse "
                "than the test score suggests. Train on a sample of this graph, under the protocol 'full'."
            )
        return _with_trained_classes(trained, data) if labels else data, [*source.notes, *notes]

    def usable_labels(self, source: Source) -> Tensor | None:
        """The data's labels in the pipeline's classes. Any other is unlabelled, and those of another task are none."""
        with contextlib.suppress(ValueError):
            return _with_trained_classes(self.description, source.usable_labels(self.encoding)).labels
        return None

    def forward(self, graph: DGLGraph, features: Tensor, labels: Tensor | None = None) -> Tensor:
        """``labels``, in the form of a ``Dataset``'s, are inputs if it was trained with known labels."""
        graph = as_dgl(graph, len(features))
        inputs = functools.partial(self.inputs, graph, features)
        return self._run(graph, inputs, labels, lambda network, x: Outputs(network(graph, x()), None)).outputs

    def decisions(self, outputs: Tensor) -> Tensor:
        """What predictions are read from: the outputs, less the classes' prior if it has ``class_weights``."""
        return outputs if self.description.task == "regression" else outputs - self.targets.mean.to(outputs)

    def inputs(self, graph: DGLGraph, features: Tensor | Callable[[], Tensor]) -> Inputs:
        """What its networks, or their projections, read. Features that come from a function are freed early."""
        x, sparse = features() if callable(features) else features, None
        if x.ndim != 2 or x.shape[1] != self.description.in_feats:
            raise ValueError(
                f"the model was trained on {self.description.in_feats} features a node, but these are {list(x.shape)}."
            )
        if self.sparse is not None:
            sparse, x = self.sparse(x)
        x = self.preprocess.widen(x)
        return Inputs(self.preprocess.complete(graph, x), sparse)

    def infer(self, graph: DGLGraph, features: Tensor, labels: Tensor | None = None, **options: Any) -> Outputs:
        """The forward pass in blocks, with the options of ``dgl_gt.inference.infer``."""
        graph = as_dgl(graph, len(features))
        return self.infer_prepared(graph, functools.partial(self.inputs, graph, features), labels, **options)

    def report(self, data: Dataset, known: Tensor | None = None, **options: Any) -> dict[str, Any]:
        """Its scores on the labelled rows of encoded data, given ``known`` labels. ``options`` are ``infer``'s."""
        outputs = self.infer(data.graph, data.features, known, wanted=data.labelled, **options).outputs
        return task_of(data).report(self.decisions(outputs))

    def infer_prepared(
        self,
        graph: DGLGraph,
        inputs: Callable[[], Inputs],
        labels: Tensor | None = None,
        wanted: Tensor | None = None,
        **options: Any,
    ) -> Outputs:
        """``infer`` on what ``inputs`` gives. With ``wanted``, boolean ``[N]``, only those rows' outputs hold."""
        with evaluating(self), torch.no_grad():
            result = self._run(graph, inputs, labels, lambda network, x: infer(network, graph, x, **options), wanted)
        return result._replace(outputs=result.outputs.cpu())

    def _run(
        self,
        graph: DGLGraph,
        inputs: Callable[[], Inputs],
        labels: Tensor | None,
        run: RunNetwork,
        wanted: Tensor | None = None,
    ) -> Outputs:
        if not self.projections:
            result = run(self.model, lambda: inputs().dense)
        else:
            labels = None if labels is None or self.known is None else self._scaled(graph, labels)
            kind: Kind = "labels" if has_enough(self.known, labels) else "graph"
            if kind not in self.kinds:
                raise ValueError(
                    "this model's training was interrupted before it had a member for graphs with few or no labels. "
                    "Give it the known labels, or train it to the end."
                )
            members = [each for each in self.members if each.kind == kind]
            known, labels = (self.known, labels) if kind == "labels" else (None, None)
            blend = (self.members[self.kinds.index("own")], share) if (share := self.blends.get(kind)) else None
            options: dict[str, Any] = {"smooth": kind in self.smoothed, "blend": blend, "wanted": wanted}
            result = run_members(members, known, structure_of(graph), inputs, labels, run, **options)
        return result._replace(outputs=self.targets.invert(result.outputs.to(device_of(self))))

    def _scaled(self, graph: DGLGraph, labels: Tensor) -> Tensor:
        """Labels on the host and in the units of training, once it is clear that they are the task's."""
        classes, has_classes = self.description.num_classes, self.description.task in ("binary", "multiclass")
        shape = [graph.num_nodes()] if has_classes else [graph.num_nodes(), classes]
        if (
            list(labels.shape) != shape
            or labels.is_floating_point() == has_classes
            or (has_classes and labels.max() >= classes)
        ):
            wanted = f"class numbers below {classes}, -1" if has_classes else "floats, NaN"
            raise ValueError(f"labels must be {shape} {wanted} where unknown. Got {labels.dtype} {list(labels.shape)}.")
        scaled = self.targets(labels.to(self.targets.mean)) if self.description.task == "regression" else labels
        return scaled.cpu().long() if has_classes else scaled.cpu()


def _with_trained_classes(trained: Description, data: Dataset) -> Dataset:
    names = tuple(trained.class_names)
    if data.has_classes and data.class_names and data.class_names != names and set(data.class_names) <= set(names):
        index = torch.tensor([*map(names.index, data.class_names), -1])
        data = replace(data, labels=index[data.labels], class_names=names, num_classes=len(names), task=trained.task)
    renamed = bool(names and data.class_names) and data.class_names != names
    if renamed or (data.task, data.num_classes) != (trained.task, trained.num_classes):
        raise ValueError(
            f"the model's task is {trained.task} with the outputs {list(names[:10]) or trained.num_classes}, but "
            f"that of {data.name} is {data.task} with {list(data.class_names[:10]) or data.num_classes}."
        )
    return replace(data, metric=trained.metric)
