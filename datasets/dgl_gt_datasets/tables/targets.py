"""Label and split columns, with a row a prediction, for the label encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch

from dgl_gt.data.dataset import Split, Task
from dgl_gt.data.labels import LabelColumn, Labels, encode_labels, spellings
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.encoding import ClassValue
from dgl_gt_datasets.tables.names import count, listing

NO_PART = 3
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}


@dataclass(frozen=True)
class Targets:
    """The label columns that were read, and their classes in the columns' own type."""

    columns: Sequence[LabelColumn] = ()
    class_values: tuple[ClassValue, ...] = ()


def read_labels(
    raw: Sequence[pl.Series], rows: int, mark: str | None, task: Task | None, blanks: Any, as_class: Any, strict: bool
) -> tuple[Labels, Targets, list[str]]:
    """The labels of these columns, and notes. Without ``strict`` they wait for a trained model's classes."""
    columns = [label_column(each, mark).without(blanks) for each in raw]
    if not (columns and strict):
        return unlabelled(rows, task), Targets(columns), []
    labels = encode_labels(columns, task, spellings(as_class))
    return labels, Targets(columns, class_values(raw[0], labels)), [summary(labels, inferred=not task), *labels.notes]


def label_column(column: pl.Series, mark: str | None) -> LabelColumn:
    """A table's column as raw labels."""
    encoded = cells.text(column).fill_null("").to_arrow().dictionary_encode()
    values = pl.Series(column.name, encoded.dictionary)
    is_spelled = column.dtype == pl.String and cells.is_numeric(column.head(1000))
    numbers = cells.numbers(values, mark if is_spelled else ".")
    return LabelColumn(values.to_numpy(), numbers.to_numpy(), encoded.indices.to_numpy(), column.name)


def class_values(column: pl.Series, labels: Labels) -> tuple[ClassValue, ...]:
    """The classes in the column's own type, to write predictions with."""
    if labels.values.ndim > 1:
        return ()
    if not (column.dtype.is_integer() or column.dtype.is_float() or column.dtype in (pl.Boolean, pl.String)):
        return labels.names
    found = pl.DataFrame({"class": labels.values.numpy(), "value": column}).filter(pl.col("class") >= 0)
    return tuple(found.group_by("class").min().sort("class")["value"])


def summary(labels: Labels, inferred: bool) -> str:
    """A note on the task and the labelled rows."""
    has_classes = labels.values.ndim == 1
    known = int((labels.values >= 0 if has_classes else (~labels.values.isnan()).any(1)).sum())
    return (
        f"Task: {labels.task}{' (inferred; set `task` to change it)' * inferred}, "
        f"{'with the classes' if has_classes else 'on'} {listing(labels.names)}. "
        f"Labelled: {known:,} of {len(labels.values):,}."
    )


def unlabelled(rows: int, task: Task | None, names: tuple[str, ...] = ()) -> Labels:
    """The labels of a table that has none."""
    if task in ("multilabel", "regression"):
        return Labels(torch.full((rows, width := max(1, len(names))), torch.nan), task, width, names)
    return Labels(torch.full((rows,), -1), task or "multiclass", len(names), names)


def split_parts(column: pl.Series) -> np.ndarray:
    """Each row's part: 0, 1 or 2 for training, validation or test, and 3 where its cell is empty."""
    values = cells.words(column)
    parts = values.str.to_lowercase().replace_strict(_PARTS, default=None, return_dtype=pl.Int8)
    if len(bad := values.filter(parts.is_null()).drop_nulls()):
        raise ValueError(
            f"split column {column.name!r} has {count(len(bad), 'row')} with an unknown part, such as {bad[0]!r}. "
            "Use train, val, test or an empty cell, or `ignore` the column."
        )
    return parts.fill_null(NO_PART).to_numpy()


def split_of(parts: np.ndarray, origin: str) -> tuple[Split, str]:
    """The split with these parts, and a note on it and its ``origin``. Negative rows are not counted."""
    train, val, test, rest = (torch.from_numpy(np.flatnonzero(parts == part)) for part in range(4))
    sizes = f"{len(train):,} train, {len(val):,} val, {len(test):,} test, {len(rest):,} in none"
    return Split(train, val, test), f"Split {origin}: {sizes}."


def read_split(column: pl.Series) -> tuple[Split, str]:
    """The split that a column spells, and a note. A row whose cell is empty is in no part."""
    return split_of(split_parts(column), f"from column {column.name!r}")
