"""Encoding raw labels, and telling the task from them where that is clear."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dgl_gt import Dataset, DGLGraph, Split
from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Level, Metric, Task
from dgl_gt.tasks.metrics import METRICS
from dgl_gt_datasets.arrays import check_range, constant_features

# Spellings of "no value". Among numbers they mean just that; among text they may be a class, as NA is a continent.
MISSING_WORDS = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?"]
_NO_LABEL = re.compile(r"unk|tbd|missing|(un|not?[ _-]?)(known|label(l?ed)?|defined|assigned|classified|specified)")


@dataclass(frozen=True, eq=False)
class Labels:
    """Labels in the form that ``Dataset`` holds, with their task."""

    values: Tensor
    task: Task
    num_classes: int
    names: tuple[str, ...] = ()

    def dataset(
        self,
        name: str,
        graph: DGLGraph,
        features: Tensor | None,
        *,
        directed: bool,
        level: Level = "node",
        metric: Metric | None = None,
        citation: str = "",
        splits: Sequence[Split] = (),
    ) -> Dataset:
        """The data set of these labels on ``graph``. Without features it gets the constant one."""
        metric = metric or METRICS[self.task][0]
        check_choice(f"{self.task} metric", metric, METRICS[self.task])
        return Dataset(
            name=name,
            graph=graph,
            features=constant_features(graph.num_nodes()) if features is None else features,
            labels=self.values,
            level=level,
            task=self.task,
            num_classes=self.num_classes,
            metric=metric,
            directed=directed,
            class_names=self.names,
            citation=citation,
            splits=tuple(splits) if isinstance(splits, list) else splits,
        )


def class_indices(indices: np.ndarray, names: Sequence[str] | None = None) -> Labels:
    """Labels that already are indices into ``names``, by default ``"0", "1", ...``. Negative or NaN: unlabelled."""
    indices = np.nan_to_num(indices.reshape(-1).astype(np.float64), nan=-1).clip(min=-1)
    check_range(indices, -1, max(len(indices), 2) - 1 if names is None else len(names) - 1, "class numbers")
    if names is None:
        names = [str(index) for index in range(max(int(indices.max(initial=0)) + 1, 2))]
    task: Task = "binary" if len(names) == 2 else "multiclass"
    return Labels(torch.from_numpy(indices.astype(np.int64)), task, len(names), tuple(names))


def distinct_classes(values: np.ndarray, missing: np.ndarray | None = None) -> Labels:
    """A class for each distinct value, in ascending order and named after it."""
    known = np.ones(len(values), dtype=bool) if missing is None else ~missing
    classes, inverse = np.unique(values[known], return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"classification needs two classes or more, but the labels hold only {classes.tolist()}.")
    indices = np.full(len(values), -1)
    indices[known] = inverse
    return class_indices(indices, _spelled(classes).tolist())


def label_columns(values: np.ndarray, task: Task, names: Sequence[str] = ()) -> Labels:
    """``multilabel`` or ``regression`` targets, ``[n]`` or ``[n, C]``, with NaN where missing."""
    with np.errstate(over="ignore"):
        exact = (values[:, None] if values.ndim == 1 else values).astype(np.float64)
        columns = exact.astype(np.float32)
    if np.isinf(columns).any():
        raise ValueError(f"labels must be finite, or NaN where missing, but {np.isinf(columns).sum()} are infinite.")
    for given, kept in zip(exact.T, columns.T, strict=True):
        known = ~np.isnan(given)
        if (
            known.any()
            and np.abs(given - kept)[known].max() > 0.01 * (spread := given[known].std()) > 0
            and np.ptp(given[known])
        ):
            raise ValueError(
                f"labels near {given[known].mean():.10g} that vary by only {spread:.3g} do not fit in float32. "
                "Subtract a constant from them."
            )
    if task == "multilabel":
        check_range(np.nan_to_num(columns), 0, 1, "multi-label values")
    if names and len(names) != columns.shape[1]:
        raise ValueError(f"there are {len(names)} class names for {columns.shape[1]} label columns.")
    return Labels(torch.from_numpy(columns), task, columns.shape[1], tuple(names))


def infer_task(values: np.ndarray) -> Task:
    """The task of ``[n]`` or ``[n, C]`` labels. ``multiclass`` stands for classes, however many.

    Text, booleans and few whole numbers are classes; fractions are regression targets; columns of 0 and 1 are
    multi-label. Whole numbers that could be counts or scores are an error that asks for the task.
    """
    if values.dtype.kind not in "biuf":
        return "multiclass"
    known = values[~np.isnan(values)].astype(np.float64)
    distinct = np.unique(known)
    if values.ndim == 2:
        return "multilabel" if np.isin(distinct, (0, 1)).all() else "regression"
    if (distinct != np.rint(distinct)).any():
        return "regression"
    if (distinct < -1).any() or len(distinct) > max(20, len(known) ** 0.5):
        raise ValueError(
            f"the labels are {len(distinct)} distinct whole numbers from {distinct[0]:g} to {distinct[-1]:g}, which "
            "may be classes or amounts. Pass task='multiclass' or task='regression'."
        )
    return "multiclass"


def not_classes(names: Sequence[str], numbers: np.ndarray, as_class: Collection[str]) -> list[str]:
    """Those of a label's distinct values that mean "no label". ``numbers`` has each as a number, or NaN.

    Among numbers these are words such as ``NA``, and -1 below two or more classes. Any other word that may mean
    "no label" is an error that asks. What ``as_class`` names is a class.
    """
    blank = np.array([name.casefold() in MISSING_WORDS for name in names], dtype=bool)
    numeric = not np.isnan(numbers[~blank]).any()
    found = blank & numeric
    if numeric and (numbers > -1).sum() >= 2 and not (numbers < -1).any():
        found |= numbers == -1
    for name, is_blank, is_found in zip(names, blank, found, strict=True):
        if (is_blank or _NO_LABEL.fullmatch(name.casefold())) and not is_found and name not in as_class:
            raise ValueError(
                f"is the label {name!r} a class, or does it mark rows that have no label? For no label, pass "
                f"--unlabelled {name!r} (unlabelled=[{name!r}]). For a class, pass --as-class {name!r} "
                f"(as_class=[{name!r}])."
            )
    return [name for name, is_found in zip(names, found, strict=True) if is_found and name not in as_class]


def encode_labels(
    labels: ArrayLike,
    task: Task | None = None,
    class_names: Sequence[str] = (),
    unlabelled: Collection[str] = (),
    as_class: Collection[str] = (),
) -> Labels:
    """Encode a user's labels. None, NaN, ``""`` and ``unlabelled`` are missing; see also ``not_classes``.

    With ``class_names``, numbers are indices into it and text is looked up in it.
    """
    values, missing = _values_and_missing(labels)
    if unlabelled:
        missing = missing | np.isin(_spelled(values), list(unlabelled))
        values = np.where(missing, "" if values.dtype.kind == "U" else np.nan, values)
    if task is None:
        inferred = infer_task(values) if values.ndim == 2 or not class_names else "multiclass"
    else:
        check_choice("task", task, get_args(Task))
        inferred = task
    text = values.dtype.kind == "U"
    if text and (values.ndim == 2 or inferred in ("multilabel", "regression")):
        raise ValueError(f"text labels, such as {str(values.flat[0])!r}, must be one column of classes.")
    if inferred in ("multilabel", "regression"):
        return label_columns(values, inferred, class_names)
    if values.ndim == 2:
        raise ValueError(f"{task} labels must be one column, got {list(values.shape)}. For one-hot rows, use argmax.")
    if class_names and text:
        for value in np.unique(values[~missing]):
            check_choice("class", str(value), class_names)
        index = {name: place for place, name in enumerate(class_names)}
        encoded = class_indices(np.array([index.get(value, -1) for value in values]), class_names)
    elif class_names:
        encoded = class_indices(values, class_names)
    else:
        distinct = np.unique(values[~missing])
        names = _spelled(distinct).tolist()
        numbers = np.array([float(name) if re.fullmatch(r"-?\d+(\.\d+)?", name) else np.nan for name in names])
        dropped = distinct[np.isin(names, not_classes(names, numbers, as_class))]
        encoded = distinct_classes(values, missing | np.isin(values, dropped))
    if task == "binary" and encoded.num_classes != 2:
        raise ValueError(f"binary labels need two classes, got {encoded.num_classes}. Pass task='multiclass'.")
    return encoded


def _spelled(values: np.ndarray) -> np.ndarray:
    """Values as text. The float 7.0 is ``"7"``."""
    if values.dtype.kind != "f":
        return values.astype(str)
    return np.array([str(value).removesuffix(".0") for value in values.flat]).reshape(values.shape)


def spellings(values: Any) -> list[str]:
    """One label value, or several, as text."""
    return [str(_spelled(np.asarray(value))) for value in ([values] if np.isscalar(values) else values)]


def _values_and_missing(labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Numbers or text, ``[n]`` or ``[n, C]`` with C above 1, and which of them are missing."""
    values = np.asarray(labels)
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(f"labels must be [n] or [n, C] and not empty, got {list(values.shape)}.")
    if values.dtype.kind in "US":
        values = np.asarray(labels, dtype=object)  # NumPy would spell a NaN among text as "nan"
    if values.dtype == object:
        missing = np.frompyfunc(lambda value: value is None or value != value, 1, 1)(values).astype(bool)
        text = any(isinstance(value, str | bytes) for value in values.flat)
        values = np.where(missing, "" if text else np.nan, values).astype(str if text else np.float64)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    return values, values == "" if values.dtype.kind == "U" else np.isnan(values)


def year_quintiles(years: np.ndarray) -> Labels:
    """Five classes: the number of the graph's quintile thresholds at or below a node's year."""
    years = years.reshape(-1).astype(np.float64)
    thresholds = np.nanquantile(years, [0.2, 0.4, 0.6, 0.8])
    starts = np.ceil(thresholds).astype(int)
    middle = [f"{start}" if end == start + 1 else f"{start} to {end - 1}" for start, end in pairwise(starts)]
    names = [f"before {starts[0]}", *middle, f"from {starts[-1]}"]
    if len(set(starts)) < len(starts):  # so few years that some classes are empty
        names = [f"quintile {number}" for number in range(1, 6)]
    return class_indices(np.where(np.isnan(years), -1, np.searchsorted(thresholds, years, side="right")), names)
