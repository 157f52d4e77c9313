"""Everything that is fitted before a model trains: a table's encoding, the preprocessing and the labels' scale."""

import dataclasses
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from dgl_gt import Dataset
from dgl_gt._runtime.jit import clock
from dgl_gt.data.source import Source
from dgl_gt.features.inputs import Inputs
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.scaling import Scaler
from dgl_gt.features.sparse import SparseColumns, is_sparse
from dgl_gt.summary import class_counts, degree_summary
from dgl_gt.tasks.metrics import prior_logits
from zoo.models import registry
from zoo.runs.description import Description
from zoo.runs.members import Members, projection_parts
from zoo.runs.pipeline import Pipeline
from zoo.runs.protocols import Protocol
from zoo.runs.run import Run
from zoo.runs.seen import Seen
from zoo.runs.settings import Settings

_FIT_ROWS, _RANKED_ROWS = 2**16, 2**13


class Prepared(NamedTuple):
    """An untrained run and its two graphs. Their features are as the model reads them, unless ``members`` has those."""

    run: Run
    training: Dataset
    validation: Dataset
    members: Members | None


def context_options(data: Dataset, settings: Settings) -> dict[str, Any] | None:
    """The options of the run's ``Context``, if it has one."""
    options = {
        "directed": data.directed,
        "hops": settings.context_hops,
        "feature_hops": 0 if data.featureless else settings.context_feature_hops,
        "components": settings.context_components,
    }
    return options if settings.context else None


def prepare(source: Source, model: str, options: dict[str, Any], protocol: Protocol) -> Prepared:
    """Fit on the protocol's sample, and build the pipeline, with torch's global generator."""
    settings, sample, validated = protocol.settings, protocol.sample(), protocol.validation()
    for name, part in (("training sample", sample), ("validation graph", validated)):
        if not protocol.data.labelled[part.rows].any():
            raise ValueError(
                f"no {protocol.data.level} of the {name} has a label. Use a larger fraction, or more labels."
            )
    nodes = protocol.fitting_nodes(sample)
    encoding = source.fit(nodes)
    data = source.encode(encoding)[0]
    context = context_options(data, settings)
    start, x, sparse, sparse_rows, targets = clock(), data.features, None, None, Scaler(data.num_classes)
    ranks = None
    if settings.input_width:  # under ``full`` every node's features may be read, and labels may be few
        nodes = torch.randperm(len(x))[:_FIT_ROWS]
        if is_sparse(x):
            sparse_rows, x = (sparse := SparseColumns.fitted(x, nodes))(x)
        ranks = Ranks.fitted(x[nodes[:_RANKED_ROWS]])
    preprocess = Preprocessor(x.shape[1], context, ranks)
    width = settings.input_width or preprocess.width
    network = registry.build(model, in_feats=width, out_feats=data.num_classes, **options)
    x = preprocess.fit(
        data.graph, x, nodes, nodes if settings.input_width else sample.nodes, scale=bool(sparse or not encoding)
    )
    inputs, context_seconds = replace(data, features=x[:, :0] if settings.input_width else x), clock() - start
    trained = protocol.training(sample)
    training, validation = trained.cut(inputs), validated.cut(inputs)
    if settings.class_weights:
        targets.mean.copy_(prior_logits(training))
    elif data.task == "regression":
        targets.fit(data.labels[sample.rows], keep_flags=False)
        training = replace(training, labels=targets(training.labels))

    known, projection = projection_parts(data, settings, preprocess, sparse, int(training.labelled.sum()))
    train_graph, split = degree_summary(training.graph), protocol.split
    record = {"dataset": data.name, "settings": dataclasses.asdict(settings)}
    description = Description(
        in_feats=data.features.shape[1],
        level=data.level,
        task=data.task,
        metric=data.metric,
        num_classes=data.num_classes,
        class_names=list(data.class_names),
        featureless=data.featureless,
        context=context,
        sparse=sparse.options if sparse else None,
        known_labels=known.options if known else None,
        projection=projection,
        ranks=preprocess.own_width - preprocess.in_feats,
        tables=encoding and encoding.to_json(),
        mean_degree=(degree_summary(data.graph) if context else train_graph)["mean_degree"],
        run={**record, "seen": dataclasses.asdict(Seen.of(data, split))},
    )
    notes = [*source.notes, *(encoding.notes if encoding else ()), *protocol.notes]
    notes += _missing_classes(data, "training sample", training) + _missing_classes(data, "validation part", validation)
    metrics = {
        "status": "unfinished",
        "metric": data.metric,
        **dict.fromkeys(("val", "test", "scores", "majority", "classes")),
        "task": data.task,
        "split": {"name": settings.split, **{name: len(rows) for name, rows in vars(split).items()}},
        "train_graph": {**train_graph, "labelled": int(training.labelled.sum())},
        "notes": notes,
        "model": registry.config(network),
        **record,
        "context_seconds": context_seconds,
    }
    run = Run(Pipeline(network, description, preprocess, targets, sparse, known), metrics, data, protocol)
    members = Members(run, Inputs(x, sparse_rows), trained, validation, validated) if projection else None
    return Prepared(run, training, validation, members)


def _missing_classes(data: Dataset, where: str, part: Dataset) -> list[str]:
    """A note on the classes that the data has and this part of it lacks."""
    present = class_counts(part) or {}
    missing = [repr(name) for name, count in (class_counts(data) or {}).items() if count and not present[name]]
    listed = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
    advice = "Label more such rows, or use a larger sample or the split 'stratified'."
    return [f"The {where} has no row of class {listed}. {advice}"] if missing else []
