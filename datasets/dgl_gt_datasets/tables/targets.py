"""Label and split columns to tensors. Every column here has a row a prediction."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import torch

from dgl_gt.data.dataset import Split, Task
from dgl_gt_datasets.labels import Labels, infer_task, label_columns, not_classes
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.encoding import ClassValue
from dgl_gt_datasets.tables.names import count, listing

_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}


def read_labels(
    columns: Sequence[pl.Series], mark: str | None, task: Task | None, as_class: Sequence[str], strict: bool
) -> tuple[Labels, tuple[ClassValue, ...], list[str]]:
    """The labels, the classes in the column's own type, and notes. With ``strict`` they must be fit to train on."""
    where = f"label column {listing([column.name for column in columns])}"
    if strict and all(cells.words(column).count() == 0 for column in columns):
        raise ValueError(f"{where} is empty. Fill in some labels, or `ignore` the column.")
    chosen = task or _infer(columns, mark, strict, where)
    values: tuple[ClassValue, ...] = ()
    notes: list[str] = []
    if chosen in ("multilabel", "regression"):
        labels = amounts(columns, mark, chosen)
        detail = f"on {listing(labels.names)}"
    elif len(columns) > 1:
        raise ValueError(f"a {chosen} task takes one label column, got {len(columns)}. Use the task 'multilabel'.")
    else:
        names, values, notes = _classes(columns[0], mark, as_class if strict else None)
        if strict and (len(names) < 2 or (task == "binary" and len(names) > 2)):
            need = "exactly two. Set the task to 'multiclass'" if len(names) > 2 else "at least two"
            raise ValueError(f"{where} holds the classes {listing(names)}, but the task needs {need}.")
        if strict and not task and (alike := cells.alike(pl.Series(names))):
            raise ValueError(
                f"{where} has {listing(alike)}, which may be one class. Spell each class one way, or set the task "
                "to 'multiclass' to keep them apart."
            )
        labels = classes(columns[0], names)
        detail = f"with the classes {listing(names)}"
    known = int((labels.values >= 0).sum() if labels.values.ndim == 1 else (~labels.values.isnan()).any(1).sum())
    origin = "" if task else " (inferred; set `task` to change it)"
    summary = f"Task: {labels.task}{origin}, {detail}. Labelled: {known:,} of {len(labels.values):,}."
    return labels, values, [summary, *notes] if strict else []


def _infer(columns: Sequence[pl.Series], mark: str | None, strict: bool, where: str) -> Task:
    first, present = columns[0], cells.words(columns[0]).drop_nulls()
    if len(columns) > 1:
        return infer_task(np.stack([_numbers(column, mark) for column in columns], 1))
    if cells.is_numeric(first):
        values = cells.numbers(first, mark).to_numpy()
        try:
            task = infer_task(values)
        except ValueError as error:
            if strict:
                raise ValueError(f"in {where}, {error}") from error
            return "regression"
        if task == "regression":
            return task
    if strict and len(present) > 20 and present.n_unique() > 0.9 * len(present):
        raise ValueError(
            f"{where} has {present.n_unique():,} different values in {len(present):,} rows, such as {present[0]!r}, "
            "so it does not look like classes. Name another column, or set the task to 'multiclass'."
        )
    return "multiclass"


def _numbers(column: pl.Series, mark: str | None) -> np.ndarray:
    values = cells.numbers(column, mark)
    if len(bad := column.filter(cells.unread(column, values) | values.is_infinite().fill_null(False))):
        raise ValueError(
            f"label column {column.name!r} has {count(len(bad), 'cell')} with no finite number, such as {bad[0]!r}. "
            "Correct them, or name them in `unlabelled`. For one column of classes, set the task to 'multiclass'."
        )
    return values.to_numpy()


def amounts(columns: Sequence[pl.Series], mark: str | None, task: Task) -> Labels:
    """Regression or multilabel targets."""
    values = np.stack([_numbers(column, mark) for column in columns], 1)
    return label_columns(values, task, [column.name for column in columns])


def without(column: pl.Series, values: Sequence[str]) -> pl.Series:
    """The column with these values emptied, however they are spelled."""
    named = cells.loose(cells.text(column)).is_in(cells.loose(pl.Series(values, dtype=pl.String)).implode())
    return pl.select(pl.when(~named).then(column).alias(column.name))[:, 0] if values else column


def _classes(
    column: pl.Series, mark: str | None, as_class: Sequence[str] | None
) -> tuple[tuple[str, ...], tuple[ClassValue, ...], list[str]]:
    """The names and values of the classes, numbers in ascending order and text by code point, and notes.

    Without ``as_class`` every value is a class, for a trained model to match against its own.
    """
    found = pl.DataFrame({"value": column, "name": cells.text(column).str.normalize("NFC")}).drop_nulls("name")
    found = found.unique("value").sort("value").unique("name", keep="first").sort("name")
    mark = "," if mark == "," else "."  # it only orders the classes
    found = found.with_columns(number=cells.numbers(found["name"], mark))
    blanks = [] if as_class is None else not_classes(found["name"].to_list(), found["number"].to_numpy(), as_class)
    notes = [f"The label {listing(blanks)} is read as unlabelled. For a class, use `as_class`."] if blanks else []
    found = found.filter(~pl.col("name").is_in(blanks))
    if not found["number"].has_nulls():
        _numbers(column, mark)  # refuses infinite values
        found = found.sort("number", "name")
    typed = column.dtype.is_integer() or column.dtype.is_float() or column.dtype in (pl.Boolean, pl.String)
    return tuple(found["name"]), tuple(found["value" if typed else "name"]), notes


def classes(column: pl.Series, names: tuple[str, ...]) -> Labels:
    """Indices into ``names``. ``NA`` and -1 are unlabelled unless they are among them."""
    values = cells.text(column)
    index = cells.indices(values, names)
    unknown = cells.words(values.filter(index.is_null())).drop_nulls()
    if len(unknown := unknown.filter(cells.loose(unknown) != "-1")):
        raise ValueError(
            f"label column {column.name!r} has {count(len(unknown), 'row')} of a class that the model does not know, "
            f"such as {unknown[0]!r}. Its classes are {listing(names)}. Use `unlabelled`, or train again."
        )
    task: Task = "binary" if len(names) == 2 else "multiclass"
    return Labels(torch.from_numpy(index.fill_null(-1).to_numpy(writable=True)), task, len(names), names)


def unlabelled(rows: int, task: Task | None, names: tuple[str, ...] = ()) -> Labels:
    """The labels of a table that has none."""
    if task in ("multilabel", "regression"):
        return label_columns(np.full((rows, max(1, len(names))), np.nan), task, names)
    return Labels(torch.full((rows,), -1), task or "multiclass", len(names), names)


def read_split(column: pl.Series) -> tuple[Split, str]:
    """The split that a column spells, and a note. A row whose cell is empty is in no part."""
    values = cells.words(column)
    parts = values.str.to_lowercase().replace_strict(_PARTS, default=None, return_dtype=pl.Int8)
    if len(bad := values.filter(parts.is_null()).drop_nulls()):
        raise ValueError(
            f"split column {column.name!r} has {count(len(bad), 'row')} with an unknown part, such as {bad[0]!r}. "
            "Use train, val, test or an empty cell, or `ignore` the column."
        )
    codes = parts.fill_null(-1).to_numpy()
    train, val, test = (torch.from_numpy(np.flatnonzero(codes == part)) for part in range(3))
    sizes = f"{len(train):,} train, {len(val):,} val, {len(test):,} test, {parts.null_count():,} in none"
    return Split(train, val, test), f"Split from column {column.name!r}: {sizes}."
