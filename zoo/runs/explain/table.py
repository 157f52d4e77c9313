"""``zoo.explain``."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import torch
from torch import Tensor

from dgl_gt import Dataset, dgl
from dgl_gt._runtime.files import atomic_path
from dgl_gt.data.dataset import is_labelled, only_rows
from dgl_gt.data.source import Source
from dgl_gt.inference.ensemble import has_enough
from dgl_gt.sampling import surroundings
from dgl_gt.tasks import task_of
from dgl_gt_datasets import tables
from dgl_gt_datasets.chemistry import bond_type_of, element_of, has_chemistry
from zoo.runs.checkpoint import Saved
from zoo.runs.explain.removal import Case, Columns, Effect, margin
from zoo.runs.pipeline import Pipeline
from zoo.runs.prediction import Predictions, opened, predicted_rows, prediction_columns
from zoo.runs.progress import progress_bar

_AROUND = 1500  # nodes
_SHOWN = 8  # columns, and as many edges and labels
_SCHEMA = dict.fromkeys(("kind", "name", "value"), pl.String) | {"effect": pl.Float64}


def explain(
    saved: Saved,
    data: Source,
    ids: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    device: str | None = None,
    overwrite: bool = False,
    escape_formulas: bool = True,
    progress: bool = False,
) -> Predictions:
    """For each id, the columns, edges and known labels whose removal moves its prediction most.

    A row's ``effect`` is what the log-odds of the predicted class, or the predicted value, lose without that thing.

    Args:
        ids: a list, or a file.
        out: a CSV or Parquet file for the table. A picture goes beside it, with the suffix ``.png``.
    """
    pipeline, picture = opened(saved, data, device, {}), Path(out or "none").with_suffix(".png")
    if pipeline.description.level == "link":
        raise ValueError("predictions for nodes and graphs can be explained, but this model predicts links.")
    if out is not None:
        tables.check_output_path(out, inputs=data.paths, overwrite=overwrite)
        if picture.exists() and not (overwrite or Path(out).exists()):
            raise FileExistsError(f"the picture would replace {picture}. Choose another name, or pass --overwrite.")
    if not len(rows := predicted_rows(data, ids)):
        raise ValueError("name the ids whose predictions are to be explained, such as --ids a,b.")
    encoded, notes = pipeline.encode(data, labels=False)
    labels = None if pipeline.known is None else pipeline.usable_labels(data)
    labels = labels if has_enough(pipeline.known, labels) else None
    columns, wanted = _columns(pipeline, encoded), torch.isin(torch.arange(len(encoded.labels)), rows)
    whole = pipeline.infer_prepared(encoded.graph, lambda: pipeline.inputs(encoded.graph, encoded), labels, wanted)
    predicted, parts, titles, gap = prediction_columns(pipeline, data, whole, rows), [], [], 0.0
    most = 0
    with progress_bar("explaining", len(rows), progress) as update:
        for number, row in enumerate(rows.tolist()):
            index = 0 if encoded.task == "regression" else int(pipeline.decisions(whole.outputs[row]).argmax())
            case, nodes = _case(pipeline, encoded, labels, row, index)
            most = max(most, len(nodes))
            gap = max(gap, abs(case.value() - margin(encoded.task, whole.outputs[row], index)))
            part = _rows(_largest(list(case.effects(*columns))), case, nodes, data, columns[0])
            said = (
                f"{float(whole.outputs[row, 0]):.4g}" if encoded.task == "regression" else pipeline.class_names[index]
            )
            own = {"id": predicted["id"].gather([number] * len(part)), "prediction": pl.lit(said)}
            parts.append(part.with_columns(**own).select("id", *_SCHEMA, "prediction", pl.exclude(*own, *_SCHEMA)))
            titles.append(f"{predicted['id'][number]}: {said}")
            update(number + 1, "")
    if gap > 1e-3:
        notes.append(
            f"Effects are measured among at most {most:,} nodes around each id, with all other known labels shown. "
            f"There, the explained figures are within {gap:.2g} of what predict gives."
        )
    table = pl.concat(parts, how="diagonal_relaxed")
    if out is not None:
        from zoo.runs.explain.picture import draw

        notes += tables.write_predictions(out, table.to_dict(), overwrite=overwrite, escape_formulas=escape_formulas)
        with atomic_path(picture) as temporary, warnings.catch_warnings(action="ignore"):  # of glyphs the font lacks
            draw(parts, titles, "value" if encoded.task == "regression" else "log-odds").savefig(temporary, dpi=130)
    return Predictions(table, notes)


def _columns(pipeline: Pipeline, data: Dataset) -> tuple[Columns, Columns | None]:
    """Those of the nodes and of the edges. A removed cell takes its column's mean, or in a sparse column zero."""

    def of(x: Tensor, names: Sequence[str]) -> Columns:
        places = defaultdict(list)
        for place, name in enumerate(names if len(names) == x.shape[1] else map(str, range(x.shape[1]))):
            places[name].append(place)
        return Columns(places, x.sum(0).to_dense() / max(1, len(x)))

    encoding = pipeline.encoding
    nodes = of(data.features, encoding.feature_columns if encoding else ())
    if pipeline.sparse is not None:
        nodes.usual.mul_(torch.isin(torch.arange(len(nodes.usual)), pipeline.sparse.dense.cpu()))
    if pipeline.edges is None or data.edge_features is None:
        return nodes, None
    return nodes, of(data.edge_features, encoding.edge_feature_columns if encoding else ())


def _case(pipeline: Pipeline, data: Dataset, labels: Tensor | None, row: int, index: int) -> tuple[Case, Tensor]:
    """The part of the data that is changed and run, and its nodes."""
    if data.level == "graph":
        part, nodes, row = data.take(rows := torch.tensor([row])), task_of(data).nodes_of(rows), 0
    else:
        nodes = surroundings(data.graph, row, _AROUND)
        if data.edge_times is not None and len(data.edge_times):  # ages are counted from the latest edge
            latest = data.edge_times.nan_to_num(-torch.inf).argmax()
            nodes = torch.cat([nodes, *(end[latest, None] for end in data.graph.edges())]).unique()
        part, row = data.keep_nodes(nodes), int(torch.searchsorted(nodes, row))
    if labels is not None:
        labels = only_rows(labels[nodes], is_labelled(labels[nodes]) & (torch.arange(len(nodes)) != row))
    return Case(pipeline, replace(part, features=part.features.to_dense()), labels, row, index), nodes


def _largest(effects: list[Effect]) -> list[Effect]:
    effects = sorted((each for each in effects if abs(each.size) > 1e-5), key=lambda each: -abs(each.size))
    columns, others = ([each for each in effects if ("column" in each.kind) == which] for which in (True, False))
    return sorted(columns[:_SHOWN] + others[:_SHOWN], key=lambda each: -abs(each.size))


def _node_names(source: Source, data: Dataset, nodes: Tensor) -> list[str]:
    """Their ids. Within one of many graphs that have none, their places, and for atoms their elements too."""
    if data.level == "node" or isinstance(source, tables.Tables):
        return tables.node_names(source, nodes).to_list()
    return [f"{element_of(row) if has_chemistry(data) else ''}{place}" for place, row in enumerate(data.features)]


def _rows(effects: list[Effect], case: Case, nodes: Tensor, source: Source, columns: Columns) -> pl.DataFrame:
    data, names, rows = case.data, _node_names(source, case.data, nodes), []
    for kind, item, size in effects:
        row: dict[str, Any] = {"kind": kind, "name": str(item), "value": None, "effect": size}
        if kind == "column" and data.level == "node":
            value: Any = data.features[case.row, columns.places[item]]
            if isinstance(source, tables.Tables):
                value = source.node_cells(nodes[case.row, None]).row(0, named=True).get(item)
            row["value"] = _text(value)
        elif kind == "node":
            row["name"] = names[item]
        elif kind == "label" and case.labels is not None:
            label, classes = case.labels[item], case.pipeline.class_names
            row |= {"name": names[item], "value": classes[int(label)] if data.has_classes else _text(label)}
        elif kind.startswith("all"):
            row |= {"name": names[case.row], "value": f"count={len(item)}"}
        elif kind in ("edge", "edges"):
            ends = {
                side: names[end[item[0]]] for side, end in zip(("source", "target"), data.graph.edges(), strict=True)
            }
            row |= {"name": (" -> " if data.directed else " - ").join(ends.values()), **ends}
            row |= {"value": f"count={len(item)}"} if kind == "edges" else _edge_cells(source, data, item[0])
        rows.append(row)
    return pl.DataFrame(rows, None if rows else _SCHEMA, schema_overrides=_SCHEMA, infer_schema_length=None)


def _edge_cells(source: Source, data: Dataset, edge: int) -> dict[str, Any]:
    """Its ``value`` and, from a table, each of its cells."""
    if isinstance(source, tables.Tables):
        found = source.edge_cells(data.graph.edata[dgl.EID][edge, None]).row(0, named=True)
        cells = {name: _text(value) for name, value in list(found.items())[2:] if value is not None}
        together = ", ".join(f"{name}={value}" for name, value in cells.items())
        return {"value": together} | {f"edge_{name}": value for name, value in cells.items()}
    if data.edge_features is None:
        return {}
    return {"value": (bond_type_of if has_chemistry(data) else _text)(data.edge_features[edge])}


def _text(value: Any) -> str | None:
    if isinstance(value, Tensor):
        return " ".join(f"{each:.4g}" for each in value.flatten().tolist())
    return None if value is None else str(value)
