"""Applying a saved pipeline to any graph."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.data.blocks import RowBlocks
from dgl_gt.data.dataset import Metric, is_labelled
from dgl_gt.data.source import Source, skeleton_of
from dgl_gt.features.inputs import Streamed
from dgl_gt.inference import Outputs, check_feasible
from dgl_gt.inference.ensemble import has_enough
from dgl_gt.tasks import task_of
from dgl_gt.tasks.metrics import probabilities
from dgl_gt_datasets import tables
from zoo.runs.checkpoint import Saved, load_pipeline
from zoo.runs.held_out import PARTS, held_out, links_to_hide, parts_of_rows, training_labels
from zoo.runs.links.pipeline import LinkPipeline
from zoo.runs.links.prediction import predict_links
from zoo.runs.pipeline import Pipeline
from zoo.runs.progress import progress_bar
from zoo.runs.protocols import Protocol
from zoo.runs.settings import Settings


@dataclass(frozen=True)
class Predictions:
    """A row for each node or graph, and what the user should know about them."""

    table: pl.DataFrame
    notes: list[str]


def opened(saved: Saved, data: Source, device: str | None, options: dict[str, Any]) -> Pipeline:
    """The pipeline on its device, once it is clear that the job can be done."""
    pipeline = load_pipeline(saved)
    if device is not None:
        pipeline.to(resolve_device(device))
    limits = {name: options[name] for name in ("memory", "block_rows", "max_hours") if name in options}
    check_feasible(pipeline.model, skeleton_of(data).graph, **limits)
    return pipeline


def evaluate(
    saved: Saved,
    data: Source,
    *,
    part: str = "auto",
    metric: Metric | None = None,
    device: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A pipeline's score on labelled data.

    Args:
        part: ``"test"`` is the test part of the run's own split, ``"unseen"`` is every row outside its training and
            validation parts, and ``"all"`` is every row. ``"auto"`` is the first where it can be found, and otherwise
            the second. So only ``"all"`` scores a row that the run trained or validated on.
        metric: that of ``"score"``, by default the run's. ``"scores"`` has all of the task's.
        options: those of ``dgl_gt.inference.infer``.
    """
    check_choice("part", part, PARTS)
    pipeline = opened(saved, data, device, options)
    scored, notes = pipeline.encode(data, streamed=True)
    if metric is not None:
        check_choice(f"{task_of(scored).name} metric", metric, task_of(scored).metrics)
        scored = replace(scored, metric=metric)
    if not scored.labelled.any():
        raise ValueError(f"{scored.name} has no labels to score. Name the label column, or use predict.")
    run = pipeline.description.run
    part, rows, remarks = held_out(run, scored, part)
    if scored.level == "link":
        rows, remarks = links_to_hide(run, scored, rows, remarks)
    known = None if pipeline.known is None else training_labels(run, scored)
    remarks += _label_notes(pipeline, known)
    if rows is not None:
        if not scored.labelled[rows].any():
            raise ValueError("the run's test part is empty or has no labels. Use the part 'all' on held-out labels.")
        scored, known = Protocol(scored, Settings(**run["settings"])).tested(scored, known=known, rows=rows)
    if not (report := pipeline.report(scored, known, **options))["labelled"]:
        raise ValueError("none of the links to be forecast joins two nodes that were there before them.")
    return {**report, "part": part, "notes": notes + RowBlocks.of(scored.features).notes + remarks}


def predict(
    saved: Saved,
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    ids: Any = None,
    pairs: Any = None,
    top: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    escape_formulas: bool = True,
    progress: bool = False,
    **options: Any,
) -> Predictions:
    """Predict for every node or graph, labelled or not, in the order of the user's table. For links, score pairs.

    Args:
        out: a CSV or Parquet file to write the table to, atomically.
        ids: only for these, in this order: a list, or a file.
        pairs: for a model of links, the pairs of ids to score: a list, a data frame or a file.
        top: for a model of links, how many new ones to suggest for each node.
        overwrite: replace ``out`` even if it is not a table of predictions.
        escape_formulas: in CSV and TSV, put ``'`` before ids and labels that a spreadsheet would run.
        options: those of ``dgl_gt.inference.infer``, such as ``memory="8GB"`` and ``embeddings=True``.
    """
    pipeline = opened(saved, data, device, options)
    if out is not None:
        files = [Path(each) for each in (ids, pairs) if isinstance(each, str | os.PathLike)]
        tables.check_output_path(out, inputs=[*data.paths, *files], overwrite=overwrite)
    if isinstance(pipeline, LinkPipeline):
        columns, notes = predict_links(pipeline, data.for_links(), ids, pairs, top, progress, **options)
    elif pairs is not None or top is not None:
        level = pipeline.description.level
        raise ValueError(f"this model predicts for each {level}. For pairs or top, train one with --task links.")
    else:
        rows = data.table_order if ids is None else predicted_rows(data, ids)
        columns, notes = _predict_rows(pipeline, data, rows, progress, options)
    if out is not None:
        notes += tables.write_predictions(out, columns, overwrite=overwrite, escape_formulas=escape_formulas)
    return Predictions(pl.DataFrame([pl.Series(name, values) for name, values in columns.items()]), notes)


def predicted_rows(data: Source, ids: Any) -> Tensor:
    """The rows of these ids, all of which must have predictions."""
    if not torch.isin(rows := tables.find_rows(data, ids), data.table_order).all():
        raise ValueError("only nodes of the labelled types have predictions, and some of the ids are of another.")
    return rows


def _predict_rows(
    pipeline: Pipeline, data: Source, rows: Tensor, progress: bool, options: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The output's columns, and notes."""
    run, graph, notes = pipeline.description.run, data.skeleton.graph, []
    places = torch.full((len(data.skeleton.labels),), -1)
    places[data.table_order] = torch.arange(len(data.table_order))
    known: dict[str, pl.Series] = {}
    if run.get("settings", {}).get("class_weights") and "seen" not in run:
        notes.append("This model's class weights inflate rare classes' probabilities. Train it again to mend that.")
    labels = None if pipeline.known is None else pipeline.usable_labels(data)
    notes += _label_notes(pipeline, labels)

    late = list[str]()

    def inputs() -> Streamed:
        nonlocal late
        encoded, found = pipeline.encode(data, labels=False, streamed=True)
        notes.extend(found)
        late = RowBlocks.of(encoded.features).notes
        if "seen" in run:  # a checkpoint of the first release has no split to give, and keeps its columns
            known["split"] = parts_of_rows(run, encoded, rows)
        return pipeline.streamed(graph, encoded)

    with progress_bar("predicting", 100, progress, percent=True) as update:
        wanted = torch.zeros(len(places), dtype=torch.bool).index_fill(0, rows, True)
        result = pipeline.infer_prepared(
            graph, inputs, labels, wanted, lambda share: update(100 * share, ""), **options
        )
    notes += late
    if known:
        known |= {name: each.gather(places[rows].numpy()) for name, each in _label_columns(pipeline, data).items()}
    return prediction_columns(pipeline, data, result, rows) | known, notes


def _label_notes(pipeline: Pipeline, labels: Tensor | None) -> list[str]:
    """Whether a pipeline that can read known labels does."""
    if pipeline.known is None:
        return []
    count = 0 if labels is None else int(is_labelled(labels).sum())
    if has_enough(pipeline.known, labels):
        return [f"{count:,} known labels are inputs. No row's prediction reads its own."]
    found = f"Only {count:,} labels" if count else "No labels"
    return [f"{found} of this graph can be inputs, so the members that read none predict, often less accurately."]


def prediction_columns(pipeline: Pipeline, data: Source, result: Outputs, order: Tensor) -> dict[str, Any]:
    """The ids of these rows, and what the pipeline says of them."""
    trained, names = pipeline.description, pipeline.class_names
    if not (outputs := result.outputs[order]).isfinite().all():
        raise FloatingPointError(
            "the model's outputs are not finite. Check the features and weights for extreme values."
        )
    decisions = pipeline.decisions(outputs)
    columns: dict[str, Any] = dict(tables.id_columns(data, order))
    if trained.task in ("binary", "multiclass"):
        values = trained.tables["class_values"] if trained.tables else trained.class_names or range(len(names))
        columns["prediction"] = pl.Series(list(values)).gather(decisions.argmax(1).numpy())
    else:
        predicted = decisions if trained.task == "regression" else (decisions > 0).to(torch.int8)
        for name, column in zip(names, predicted.T.contiguous().numpy(), strict=True):
            columns["prediction" if len(names) == 1 else f"prediction_{name}"] = column
    if trained.task != "regression":
        for name, column in zip(names, probabilities(trained.task, outputs).T.contiguous().numpy(), strict=True):
            columns[f"probability_{name}"] = column
    if result.embeddings is not None:
        columns["embedding"] = result.embeddings[order].numpy()
    return columns


def _label_columns(pipeline: Pipeline, data: Source) -> dict[str, pl.Series]:
    """The labels that the data has, if they are those of the pipeline's task."""
    columns = [pl.Series(column) for column in data.known_labels(pipeline.encoding)]
    names = ["label"] if len(columns) == 1 else [f"label_{name}" for name in pipeline.class_names]
    usable = len(columns) == len(names) and any(column.count() for column in columns)
    return dict(zip(names, columns, strict=True)) if usable else {}
