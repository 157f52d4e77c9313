"""What a new run says of itself: its pipeline's description, and the first of its figures."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import nn

from dgl_gt import Dataset
from dgl_gt.summary import degree_summary
from dgl_gt.tasks import task_of
from dgl_gt_datasets import TableEncoding
from zoo.models import registry
from zoo.runs.description import Description
from zoo.runs.pipeline import Fitted, Pipeline
from zoo.runs.protocols import Protocol
from zoo.runs.run import Run
from zoo.runs.seen import Seen


def describe(
    data: Dataset,
    protocol: Protocol,
    encoding: TableEncoding | None,
    fitted: Fitted,
    network: nn.Module,
    training: Dataset,
    **own: Any,
) -> Description:
    """``own`` are the fields that only some tasks have."""
    settings, preprocess = protocol.settings, fitted.preprocess
    run: dict[str, Any] = {"dataset": data.name, "settings": dataclasses.asdict(settings)}
    run["seen"] = dataclasses.asdict(Seen.of(data, protocol.split))
    if settings.split == "time":
        run["validated_until"] = float(protocol.task.row_times()[protocol.split.val].max())
    return Description(
        in_feats=data.features.shape[1],
        level=data.level,
        task=data.task,
        metric=data.metric,
        positive_class=data.positive_class,
        num_classes=data.num_classes,
        class_names=list(data.class_names),
        featureless=data.featureless,
        context=preprocess.context_options,
        sparse=fitted.sparse.options if fitted.sparse else None,
        edges=fitted.edges.options if fitted.edges else None,
        known_labels=fitted.known.options if fitted.known else None,
        reads_edges=bool(fitted.edges and getattr(network, "edge_feats", 0)),
        ranks=preprocess.own_width - preprocess.in_feats,
        tables=encoding.to_json() if encoding else None,
        mean_degree=degree_summary((data if settings.context else training).graph)["mean_degree"],
        run=run,
        **own,
    )


def new_run(
    pipeline: Pipeline, data: Dataset, protocol: Protocol, training: Dataset, notes: Sequence[str], seconds: float
) -> Run:
    """An untrained run, whose inputs took these ``seconds`` to prepare."""
    record = pipeline.description.run
    metrics = {
        "status": "unfinished",
        "metric": data.metric,
        **dict.fromkeys(("val", "test", "scores", "majority", "classes")),
        "task": task_of(data).name,
        "split": {"name": protocol.settings.split, **{name: len(rows) for name, rows in vars(protocol.split).items()}},
        "train_graph": {**degree_summary(training.graph), "labelled": int(training.labelled.sum())},
        "notes": [*notes, *protocol.notes],
        "model": registry.config(pipeline.model),
        **{name: record[name] for name in ("dataset", "settings")},
        "context_seconds": seconds,
    }
    return Run(pipeline, metrics, data, protocol)
