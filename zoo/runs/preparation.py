"""Everything that is fitted before a model trains: a table's encoding, the preprocessing and the labels' scale."""

from dataclasses import replace
from typing import Any

import torch

from dgl_gt import Dataset
from dgl_gt._runtime.devices import resolve_device
from dgl_gt._runtime.jit import clock
from dgl_gt.data.source import Source
from dgl_gt.features.inputs import Streamed
from dgl_gt.summary import class_counts
from dgl_gt.tasks.metrics import prior_logits
from zoo.runs.course import Course, WithFragments
from zoo.runs.fitting import build_network, fit_inputs
from zoo.runs.links.course import LinkCourse
from zoo.runs.members import Members, Stage, projection_parts
from zoo.runs.pipeline import Pipeline
from zoo.runs.protocols import Protocol
from zoo.runs.record import describe, new_run
from zoo.runs.steps import plan_steps


def prepare(source: Source, model: str, options: dict[str, Any], protocol: Protocol) -> Course:
    """Fit on the protocol's sample, and build the pipeline, with torch's global generator."""
    settings, past, present = protocol.settings, protocol.in_training, protocol.in_validation
    sample, validated = past.sample(), present.validation()
    for name, view, part in (("training sample", past, sample), ("validation graph", present, validated)):
        if not view.data.labelled[part.rows].any():
            raise ValueError(f"no {view.data.level} of the {name} has a label. Use a larger fraction, or more labels.")
    nodes = past.fitting_nodes(sample)
    encoding = source.fit(*past.origin(nodes))
    data = source.encode(encoding, streamed=bool(settings.input_width))[0]
    notes = [*source.notes, *(encoding.notes if encoding else ())]
    if data.level == "link":
        return LinkCourse.prepared(data, encoding, notes, model, options, protocol, sample, validated)

    start, early, trained = clock(), past.seen(data), past.training(sample)
    plans, needed = plan_steps(past, trained) if settings.input_width else {}, None
    if plans and settings.train_graph != "whole":
        graphs = {each for plan in plans.values() for _, steps in plan for each in steps}
        needed = torch.cat([each.nodes for each in (*graphs, *[validated] * (present is past))])
    fitted, inputs = fit_inputs(early, settings, nodes, sample.nodes, encoded=bool(encoding), needed=needed)
    network, seconds = build_network(model, options, settings, fitted, data.num_classes), clock() - start
    before = Stage.of(past, inputs if getattr(network, "edge_feats", 0) else inputs.without_edges())
    training = trained.cut(before.data)
    if settings.class_weights:
        fitted.targets.mean.copy_(prior_logits(training))
    elif data.task == "regression":
        fitted.targets.fit(early.labels[sample.rows], keep_flags=False)
        training = replace(training, labels=fitted.targets(training.labels))
    known, projection = projection_parts(early, settings, fitted, int(training.labelled.sum()))
    fitted = fitted._replace(known=known)
    description = describe(data, protocol, encoding, fitted, network, training, projection=projection)
    pipeline = Pipeline(network, description, fitted)

    later = present.seen(data)
    notes += _note_on_time(data, early, later)
    after = before
    if present is not past:
        shown = pipeline.streamed(later.graph, later)
        after = Stage.of(present, shown.holding(validated.nodes) if isinstance(inputs, Streamed) else shown.whole())
    validation = validated.cut(after.data)
    notes += _missing_classes(data, "training sample", training) + _missing_classes(data, "validation part", validation)
    run = new_run(pipeline.to(resolve_device(settings.device)), data, protocol, training, notes, seconds)
    if projection is None:
        return (WithFragments if settings.blend and settings.chooses else Course)(run, training, validation)
    return Members(run, training, validation, before, trained, after, validated, plans)


def _missing_classes(data: Dataset, where: str, part: Dataset) -> list[str]:
    """A note on the classes that the data has and this part of it lacks."""
    present = class_counts(part) or {}
    missing = [repr(name) for name, count in (class_counts(data) or {}).items() if count and not present[name]]
    listed = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
    advice = "Label more such rows, or use a larger sample or the split 'stratified'."
    return [f"The {where} has no row of class {listed}. {advice}"] if missing else []


def _note_on_time(data: Dataset, early: Dataset, later: Dataset) -> list[str]:
    """How much of a dated graph training and validation see."""
    total, trained, validated = (each.graph.num_edges() for each in (data, early, later))
    if trained == total:
        return []
    note = f"Up to their last rows, training sees {trained:,} and validation {validated:,} of the {total:,} edges."
    if data.node_times is None and 4 * trained < total:
        note += " A node counts from its first edge. If its label is known only later, date the node table too."
        note += " If all labels are of one date, use --as-of in place of --time."
    return [note]
