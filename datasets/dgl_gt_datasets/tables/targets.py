"""Label and split columns, with a row a prediction, for the label encoder."""

import numpy as np
import polars as pl
import torch

from dgl_gt.data.dataset import Split, Task
from dgl_gt.data.labels import LabelColumn, Labels
from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.encoding import ClassValue
from dgl_gt_datasets.tables.names import count, listing

_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}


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
