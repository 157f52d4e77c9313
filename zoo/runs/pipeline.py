"""A model together with everything that was fitted around it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.devices import device_of
from dgl_gt.data.dataset import Level, Metric, Task
from dgl_gt.data.source import Source, skeleton_of
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.features.scaling import Scaler
from dgl_gt.inference import Outputs, infer
from dgl_gt.summary import degree_summary
from dgl_gt.tasks import task_of
from dgl_gt_datasets import TableEncoding, tables

_FAR = 2.0  # a ratio of mean degrees


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a pipeline reads and predicts, as plain JSON.

    Attributes:
        featureless: it was trained on one constant feature.
        context: the options of its ``Context``, if it has one.
        tables: its ``TableEncoding``, if it was trained on tables.
        mean_degree: that of the graph it was made for: the training sample, or with context features the whole graph.
        run: the data set's name, the run's settings and its ``Seen`` rows, from which ``evaluate`` finds held-out rows.
    """

    in_feats: int
    level: Level
    task: Task
    metric: Metric
    num_classes: int
    class_names: list[str] = field(default_factory=list)
    featureless: bool = False
    context: dict[str, Any] | None = None
    tables: dict[str, Any] | None = None
    mean_degree: float | None = None
    run: dict[str, Any] = field(default_factory=dict)


class Pipeline(nn.Module):
    """A model with its fitted preprocessing and label names. It takes a graph and raw features, as a model does.

    It gives calibrated logits, or for regression values in the labels' units. Nothing is refitted when it runs.
    """

    def __init__(
        self,
        model: nn.Module,
        description: Description,
        preprocess: Preprocessor | None = None,
        targets: Scaler | None = None,
    ) -> None:
        super().__init__()
        self.model, self.description = model, description
        self.preprocess = preprocess or Preprocessor(description.in_feats, description.context)
        self.targets = targets or Scaler(description.num_classes)  # the labels' units, or the classes' prior

    @property
    def class_names(self) -> list[str]:
        """A name for each output."""
        return self.description.class_names or [str(index) for index in range(self.description.num_classes)]

    def read_tables(
        self, nodes: Any = None, edges: Any = None, *, labels: bool = True, **options: Any
    ) -> "tables.Tables":
        """Read tables as those of training were read. ``options`` are those of ``dgl_gt_datasets.read_tables``.

        With ``labels=False`` the label and split columns are not read, so they may hold anything.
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

    def forward(self, graph: DGLGraph, features: Tensor) -> Tensor:
        return self.targets.invert(self.model(graph, self.preprocess(graph, features)))

    def decisions(self, outputs: Tensor) -> Tensor:
        """What predictions are read from: the outputs, less the classes' prior if it has ``class_weights``."""
        return outputs if self.description.task == "regression" else outputs - self.targets.mean.to(outputs)

    def infer(self, graph: DGLGraph, features: Tensor, **options: Any) -> Outputs:
        """The forward pass in blocks, with the options of ``dgl_gt.inference.infer``."""
        return self.infer_prepared(graph, lambda: self.preprocess(graph, features), **options)

    def report(self, data: Dataset, **options: Any) -> dict[str, Any]:
        """Its scores on the labelled rows of encoded data. ``options`` are those of ``infer``."""
        return task_of(data).report(self.decisions(self.infer(data.graph, data.features, **options).outputs))

    def infer_prepared(self, graph: DGLGraph, prepared: Tensor | Callable[[], Tensor], **options: Any) -> Outputs:
        """``infer`` on what ``preprocess`` gives."""
        outputs, embeddings = infer(self.model, graph, prepared, **options)
        return Outputs(self.targets.invert(outputs.to(device_of(self))).cpu(), embeddings)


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
