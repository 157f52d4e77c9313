"""A model together with everything that was fitted around it."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.devices import device_of
from dgl_gt.data.blocks import RowBlocks
from dgl_gt.data.dataset import is_labelled
from dgl_gt.data.source import Source, skeleton_of
from dgl_gt.features.edges import EdgeColumns, beside
from dgl_gt.features.fragments import Fragments
from dgl_gt.features.inputs import Inputs, Raw, Streamed, optional
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.features.projection import Kind, Member, Projection
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.scaling import Scaler
from dgl_gt.features.sparse import SparseColumns
from dgl_gt.graph.foreign import as_dgl
from dgl_gt.graph.structure import structure_of
from dgl_gt.inference import Outputs
from dgl_gt.inference.ensemble import RunNetwork, has_enough, in_blocks_with, run_members, run_networks
from dgl_gt.inference.meter import Meter
from dgl_gt.inference.mode import evaluating
from dgl_gt.inference.scope import Scope
from dgl_gt.summary import degree_summary
from dgl_gt.tasks import task_of
from dgl_gt_datasets import TableEncoding, tables
from zoo.models import registry
from zoo.runs.description import Description

_FAR = 2.0  # a ratio of mean degrees
_OWN_NETWORK = {"name": "mlp", "hidden": 64, "num_layers": 3, "dropout": 0.1, "residual": True}


class Fitted(NamedTuple):
    """The parts of a pipeline that are fitted before it trains."""

    preprocess: Preprocessor
    targets: Scaler  # the labels' units, or the classes' prior
    sparse: SparseColumns | None
    edges: EdgeColumns | None
    known: KnownLabels | None

    @classmethod
    def blank(cls, of: Description) -> "Fitted":
        """Those of the right shapes, for a checkpoint to fill."""
        sparse = None if of.sparse is None else SparseColumns(**of.sparse)
        edges = None if of.edges is None else EdgeColumns(**of.edges)
        known = None if of.known_labels is None else KnownLabels(of.num_classes, **of.known_labels)
        width = (sparse.width if sparse else of.in_feats) + (edges.width if edges else 0)
        preprocess = Preprocessor(width, of.context, Ranks(of.ranks) if of.ranks else None)
        return cls(preprocess, Scaler(of.num_classes), sparse, edges, known)


class Pipeline(nn.Module):
    """A model with its fitted preprocessing and label names. It takes a graph and raw features, as a model does.

    It gives calibrated logits, or for regression values in the labels' units. Nothing is refitted when it runs.

    Attributes:
        model, others: its members' networks. Each has a place in ``projections`` and ``kinds``, if it has those.
        smoothed: the kinds of member whose outputs are diffused.
        blends: by kind, the share of the outputs that the member of the kind ``own`` gives, or else ``fragments``.
    """

    def __init__(self, model: nn.Module, description: Description, fitted: Fitted | None = None) -> None:
        super().__init__()
        self.model, self.description = model, description
        self.kinds, self.smoothed, self.blends = list[Kind](), set[Kind](), dict[Kind, float]()
        self.others, self.projections = nn.ModuleList(), nn.ModuleList()
        self.preprocess, self.targets, self.sparse, self.edges, self.known = fitted or Fitted.blank(description)
        self.fragments: Fragments | None = None

    def new_fragments(self) -> Fragments:
        """An unfitted linear model on what its networks read."""
        edge_feats = self.edges.edge_width if self.edges is not None and self.description.reads_edges else 0
        return Fragments(self.preprocess.width, edge_feats, self.description.num_classes)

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

    def encode(self, source: Source, *, labels: bool = True, streamed: bool = False) -> tuple[Dataset, list[str]]:
        """The data with the features that it takes and, with ``labels``, its classes; and notes on what differs.

        With ``streamed``, the features of a large table stay in it, as ``RowBlocks``.
        """
        trained = self.description
        if (level := skeleton_of(source).level) != trained.level:
            raise ValueError(f"the model predicts for each {trained.level}, but this data has a row for each {level}.")
        data, notes = source.encode(self.encoding, labels=labels, streamed=streamed)
        if trained.featureless:
            data = replace(data, features=torch.ones(data.graph.num_nodes(), 1))
        elif trained.tables is not None and trained.tables["columns"] and data.name != trained.run["dataset"]:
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

    def forward(
        self,
        graph: DGLGraph,
        features: Tensor,
        edge_features: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        edge_times: Tensor | None = None,
    ) -> Tensor:
        """The arguments are in the form of a ``Dataset``'s. Those that it was trained without are ignored."""
        graph = as_dgl(graph, len(features))

        def run(network: nn.Module, graph: DGLGraph, x: Callable[[], Tensor], edges: Tensor | None) -> Outputs:
            return Outputs(network(graph, x(), *optional(edges)), None)

        raw = Raw(features, edge_features, edge_times)
        return self._run(graph, lambda: self.inputs(graph, raw), labels, run).outputs

    def decisions(self, outputs: Tensor) -> Tensor:
        """What predictions are read from: the outputs, less the classes' prior if it has ``class_weights``."""
        return outputs if self.description.task == "regression" else outputs - self.targets.mean.to(outputs)

    def inputs(self, graph: DGLGraph, raw: Dataset | Raw) -> Inputs:
        """What its networks, or their projections, read."""
        return self.streamed(graph, raw).whole()

    def streamed(self, graph: DGLGraph, raw: Dataset | Raw) -> Streamed:
        """The same before its dense columns are made."""
        x, sparse, edges = raw.features, None, None
        if x.ndim != 2 or x.shape[1] != self.description.in_feats:
            raise ValueError(
                f"the model was trained on {self.description.in_feats} features a node, but these are {list(x.shape)}."
            )
        if self.sparse is not None:
            sparse, x = self.sparse(x if isinstance(x, Tensor) else x.to_dense())
        if self.edges is not None:
            edges, summaries = self.edges(graph, raw.edge_features, raw.edge_times)
            x = beside(x, summaries)
        edges = edges if self.description.reads_edges else None
        return Streamed(self.preprocess, graph, RowBlocks.of(x), sparse, edges)

    def infer(
        self,
        graph: DGLGraph,
        features: Tensor,
        edge_features: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        edge_times: Tensor | None = None,
        **options: Any,
    ) -> Outputs:
        """The forward pass in blocks, with the options of ``dgl_gt.inference.infer``."""
        graph, raw = as_dgl(graph, len(features)), Raw(features, edge_features, edge_times)
        return self.infer_prepared(graph, lambda: self.streamed(graph, raw), labels, **options)

    def report(self, data: Dataset, known: Tensor | None = None, **options: Any) -> dict[str, Any]:
        """Its scores on the labelled rows of encoded data, given ``known`` labels. ``options`` are ``infer``'s."""
        inputs = functools.partial(self.streamed, data.graph, data)
        found = self.infer_prepared(data.graph, inputs, known, data.labelled, **options)
        return task_of(data).report(self.decisions(found.outputs))

    def infer_prepared(
        self,
        graph: DGLGraph,
        inputs: Callable[[], Inputs | Streamed],
        labels: Tensor | None = None,
        wanted: Tensor | None = None,
        on_progress: Callable[[float], None] | None = None,
        **options: Any,
    ) -> Outputs:
        """``infer`` on what ``inputs`` gives.

        Args:
            wanted: boolean ``[N]``. Only those rows' outputs hold, and only what they read is computed.
            on_progress: called with the share of the work that is done.
        """
        meter = Meter(on_progress)
        run = in_blocks_with({"on_rows": meter.on_rows} | options)
        with evaluating(self), torch.no_grad():
            result = self._run(graph, inputs, labels, run, wanted, meter)
        return result._replace(outputs=result.outputs.cpu())

    def network_inputs(self, data: Dataset, labels: Tensor | None) -> tuple[nn.Module, Tensor, Tensor | None]:
        """The first network that predicts for the unlabelled rows of encoded data, and its last two arguments."""
        inputs, structure = self.inputs(data.graph, data), structure_of(data.graph)
        if not self.projections:
            return self.model, inputs.dense, inputs.edges
        kind, labels = self._kind(data.graph, labels)
        with evaluating(self), torch.no_grad():
            if self.known is not None and labels is not None:
                kernels = self.known.kernels(structure, inputs)
                inputs = inputs._replace(known=self.known(structure, kernels, labels, is_labelled(labels)))
            member = self.of_kind(kind)[0]
            return member.network, member.projection(inputs), inputs.edges

    def of_kind(self, kind: Kind) -> list[Member]:
        return [each for each in self.members if each.kind == kind]

    def _kind(self, graph: DGLGraph, labels: Tensor | None) -> tuple[Kind, Tensor | None]:
        """The members that predict given these labels, and the labels that they read."""
        labels = None if labels is None or self.known is None else self._scaled(graph, labels)
        kind: Kind = "labels" if has_enough(self.known, labels) else "graph"
        if kind not in self.kinds:
            raise ValueError(
                "this model's training was interrupted before it had a member for graphs with few or no labels. "
                "Give it the known labels, or train it to the end."
            )
        return kind, labels if kind == "labels" else None

    def _run(
        self,
        graph: DGLGraph,
        inputs: Callable[[], Inputs | Streamed],
        labels: Tensor | None,
        run: RunNetwork,
        wanted: Tensor | None = None,
        meter: Meter | None = None,
    ) -> Outputs:
        if not self.projections:
            scope = Scope.of(graph, networks := [self.model, *self.others], wanted)
            second = None if self.fragments is None else (self.fragments, self.blends["graph"])
            result = run_networks(networks, scope, inputs, self.preprocess.width, run, meter or Meter(), second)
        else:
            kind, labels = self._kind(graph, labels)
            members, smooth = self.of_kind(kind), kind in self.smoothed
            scope = Scope.of(graph, [each.network for each in members], None if smooth else wanted)
            blend = (self.of_kind("own")[0], share) if (share := self.blends.get(kind)) else None
            options: dict[str, Any] = {"smooth": smooth, "blend": blend, "wanted": wanted, "meter": meter}
            result = run_members(members, None if labels is None else self.known, scope, inputs, labels, run, **options)
        return scope.spread(result._replace(outputs=self.targets.invert(result.outputs.to(device_of(self)))))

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
    return replace(data, metric=trained.metric, positive_class=trained.positive_class)
