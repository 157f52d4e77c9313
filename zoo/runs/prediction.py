"""Applying a saved pipeline to any graph."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_choice
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.graph.build import original_ids
from dgl_gt.inference import Outputs, check_feasible
from dgl_gt.tasks.metrics import probabilities
from zoo.runs.held_out import PARTS, held_out
from zoo.runs.matching import Saved, encoding_of, matched, pipeline_of
from zoo.runs.pipeline import Pipeline
from zoo.runs.progress import progress_bar
from zoo.runs.protocols import Protocol
from zoo.runs.scoring import report
from zoo.runs.settings import Settings
from zoo.runs.training import Data, skeleton_of

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Predictions:
    """A row for each node or graph, and what the user should know about them."""

    table: "pl.DataFrame"
    notes: list[str]


def _open(saved: Saved, data: Data, device: str | None, options: dict[str, Any]) -> Pipeline:
    """The pipeline on its device, once it is clear that the job can be done."""
    pipeline = pipeline_of(saved)
    if device is not None:
        pipeline.to(resolve_device(device))
    limits = {name: options[name] for name in ("memory", "block_rows", "max_hours") if name in options}
    check_feasible(pipeline.model, skeleton_of(data).graph, **limits)
    return pipeline


def evaluate(
    saved: Saved, data: Data, *, part: str = "auto", device: str | None = None, **options: Any
) -> dict[str, Any]:
    """A pipeline's score on labelled data.

    Args:
        part: ``"test"`` is the test part of the run's own split, ``"unseen"`` is every row outside its training and
            validation parts, and ``"all"`` is every row. ``"auto"`` is the first where it can be found, and otherwise
            the second. So only ``"all"`` scores a row that the run trained or validated on.
        options: those of ``dgl_gt.inference.infer``.
    """
    check_choice("part", part, PARTS)
    pipeline = _open(saved, data, device, options)
    scored, notes = matched(pipeline.description, data, labels=True)
    if not scored.labelled.any():
        raise ValueError(f"{scored.name} has no labels to score. Name the label column, or use predict.")
    run = pipeline.description.run
    part, rows, remarks = held_out(run, scored, part)
    if rows is not None:
        if not scored.labelled[rows].any():
            raise ValueError("the run's test part is empty or has no labels. Use the part 'all' on held-out labels.")
        scored = Protocol(scored, Settings(**run["settings"])).scored(rows).cut(scored)
    outputs = pipeline.infer(scored.graph, scored.features, **options).outputs
    return {**report(scored, pipeline.decisions(outputs)), "part": part, "notes": notes + remarks}


def predict(
    saved: Saved,
    data: Data,
    out: str | os.PathLike[str] | None = None,
    *,
    device: str | None = None,
    overwrite: bool = False,
    escape_formulas: bool = True,
    progress: bool = False,
    **options: Any,
) -> Predictions:
    """Predict for every node or graph, labelled or not, in the order of the user's table.

    Args:
        out: a CSV or Parquet file to write the table to, atomically.
        overwrite: replace ``out`` even if it is not a table of predictions.
        escape_formulas: in CSV and TSV, put ``'`` before ids and labels that a spreadsheet would run.
        options: those of ``dgl_gt.inference.infer``, such as ``memory="8GB"`` and ``embeddings=True``.
    """
    import polars as pl

    from dgl_gt_datasets.tables import check_output_path, write_predictions

    if out is not None:
        check_output_path(out, inputs=() if isinstance(data, Dataset) else data.paths, overwrite=overwrite)
    pipeline = _open(saved, data, device, options)
    with progress_bar("predicting", skeleton_of(data).graph.num_nodes(), progress) as update:
        graph, notes, done = skeleton_of(data).graph, [], 0

        def prepare() -> torch.Tensor:
            update(0, "preparing features")
            encoded, found = matched(pipeline.description, data, labels=False)
            notes.extend(found)
            wide = pipeline.preprocess.widen(encoded.features)
            del encoded  # a table's features may take gigabytes
            return pipeline.preprocess.complete(graph, wide)

        def on_rows(count: int) -> None:
            nonlocal done
            done += count
            step, rows = divmod(done, max(1, graph.num_nodes()))
            update(rows, f"pass {step + 1} over the nodes")

        outputs = pipeline.infer_prepared(graph, prepare, on_rows=on_rows, **options)
        if isinstance(data, Dataset):
            rows = original_ids(graph) if data.level == "node" else torch.arange(len(data.labels))
            ids = pl.Series("id", rows.numpy())
        else:
            ids = data.row_ids.gather(data.table_order.numpy())
            outputs = Outputs(*(None if x is None else x[data.table_order] for x in outputs))  # type: ignore[arg-type]
        trained = pipeline.description
        if trained.run.get("settings", {}).get("class_weights") and "seen" not in trained.run:
            notes.append("This model's class weights inflate rare classes' probabilities. Train it again to mend that.")
        columns = _columns(pipeline, ids, outputs)
        if out is not None:
            update(graph.num_nodes(), "writing")
            notes.extend(write_predictions(out, columns, overwrite=overwrite, escape_formulas=escape_formulas))
    return Predictions(pl.DataFrame([pl.Series(name, values) for name, values in columns.items()]), notes)


def _columns(pipeline: Pipeline, ids: "pl.Series", result: Outputs) -> dict[str, Any]:
    import polars as pl

    trained, names, outputs = pipeline.description, pipeline.class_names, result.outputs
    if not outputs.isfinite().all():
        raise FloatingPointError(
            "the model's outputs are not finite. Check the features and weights for extreme values."
        )
    columns: dict[str, Any] = {}
    decisions = pipeline.decisions(outputs)
    if trained.task in ("binary", "multiclass"):
        values = encoding_of(trained).class_values if trained.tables else trained.class_names or range(len(names))
        columns["prediction"] = pl.Series(list(values)).gather(decisions.argmax(1).numpy())
    else:
        predicted = outputs if trained.task == "regression" else (decisions > 0).to(torch.int8)
        for name, column in zip(names, predicted.T.contiguous().numpy(), strict=True):
            columns["prediction" if len(names) == 1 else f"prediction_{name}"] = column
    if trained.task != "regression":
        for name, column in zip(names, probabilities(trained.task, outputs).T.contiguous().numpy(), strict=True):
            columns[f"probability_{name}"] = column
    if result.embeddings is not None:
        columns["embedding"] = result.embeddings.numpy()
    return {"id": ids, **columns}
