"""The one way from raw labels to a task, for arrays and tables alike."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Task

# Spellings of "no value". Among numbers they mean just that; among text they may be a class, as NA is a continent.
MISSING_WORDS = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?"]
TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_NO_LABEL = re.compile(r"unk|tbd|missing|(un|not?[ _-]?)(known|label(l?ed)?|defined|assigned|classified|specified)")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


@dataclass(frozen=True, eq=False)
class Labels:
    """Labels in the form that ``Dataset`` holds, with their task and what the user should know about them."""

    values: Tensor
    task: Task
    num_classes: int
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """A column of raw labels.

    Attributes:
        values: the distinct values, numbers or text. NaN and ``""`` are empty.
        numbers: each of them as a number, or NaN.
        codes: each row's index into both.
    """

    values: np.ndarray
    numbers: np.ndarray
    codes: np.ndarray
    name: str = ""

    def __str__(self) -> str:
        return f"label column {self.name!r}" if self.name else "the label"

    def words(self) -> dict[int, str]:
        """The values that are neither empty nor numbers, by their index."""
        texts = ((index, spelled(self.values[index])) for index in np.flatnonzero(np.isnan(self.numbers)).tolist())
        return {index: text for index, text in texts if text}

    def without(self, values: Any) -> "LabelColumn":
        """The column with one value, or several, emptied, however they are spelled."""
        meanings = set(map(_meaning, spellings(values)))
        found = np.isin(self.numbers, [each for each in meanings if isinstance(each, float)])
        found[[index for index, word in self.words().items() if _meaning(word) in meanings]] = True
        kept = np.where(found, "" if self.values.dtype.kind in "OU" else np.nan, self.values)
        return replace(self, values=kept, numbers=np.where(found, np.nan, self.numbers)) if found.any() else self


def columns_of(labels: ArrayLike) -> list[LabelColumn]:
    """The columns of ``[n]`` or ``[n, C]`` numbers or text. None, NaN and ``""`` are empty."""
    array = np.asarray(labels)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"labels must be [n] or [n, C] and not empty, got {list(array.shape)}.")
    if is_text := array.dtype.kind in "USO" and any(isinstance(value, str | bytes) for value in array.flat):
        cells = np.asarray(labels, dtype=object)  # NumPy would spell a NaN among text as "nan"
        array = np.frompyfunc(spelled, 1, 1)(cells).astype(str)
    elif array.dtype == object:
        array = array.astype(np.float64)
    columns = []
    for column in array.reshape(len(array), -1).T:
        values, codes = np.unique(column, return_inverse=True)
        numbers = [each if isinstance(each, float) else np.nan for each in map(_meaning, values)] if is_text else values
        columns.append(LabelColumn(values, np.array(numbers, dtype=np.float64), codes))
    return columns


def spelled(value: Any) -> str:
    """A label as text: ``""`` for None and NaN, and ``"7"`` for the float 7.0."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
    return unicodedata.normalize("NFC", text.strip())


def spellings(values: Any) -> list[str]:
    """One label, or several, as text."""
    return [spelled(value) for value in ([values] if np.isscalar(values) else values)]


def _meaning(text: str) -> float | str:
    """What other spellings of one value agree on: ``1.0``, ``1`` and ``true``, or ``Spam`` and ``spam``."""
    text = unicodedata.normalize("NFKC", text).lower().removesuffix(".")
    return float(number) if _NUMBER.fullmatch(number := TRUTH.get(text, text)) else text


def encode_labels(columns: Sequence[LabelColumn], task: Task | None = None, as_class: Collection[str] = ()) -> Labels:
    """Labels that are fit to train on. Where the task or a value's meaning is open, the error asks.

    Args:
        as_class: values that are classes, though they could mean "no label".
    """
    if task is not None:
        check_choice("task", task, get_args(Task))
    first = columns[0]
    if all(np.isnan(each.numbers).all() and not _unread(each) for each in columns):
        raise ValueError(f"{first} is empty. Fill in some labels.")
    chosen = task or _infer_task(columns)
    if chosen in ("multilabel", "regression"):
        return amounts_of(columns, chosen)
    if len(columns) > 1:
        raise ValueError(
            f"a {chosen} task takes one label column, got {len(columns)}. Use the task 'multilabel', or for one-hot "
            "rows their argmax."
        )
    names, blanks = _find_classes(first, as_class)
    if len(names) < 2 or (task == "binary" and len(names) > 2):
        need = "exactly two. Set the task to 'multiclass'" if len(names) > 2 else "at least two"
        raise ValueError(f"{first} holds the classes {names[:8]}, but the task needs {need}.")
    uses = Counter(map(_meaning, names))
    if not task and (alike := [name for name in names if uses[_meaning(name)] > 1]):
        raise ValueError(
            f"{first} has {alike[:8]}, which may be one class. Spell each class one way, or set the task to "
            "'multiclass' to keep them apart."
        )
    notes = tuple(f"The label {blank!r} is read as unlabelled. For a class, use `as_class`." for blank in blanks)
    return replace(classes_of(first, names), notes=notes)


def _unread(column: LabelColumn) -> dict[int, str]:
    """The words that do not say "no value"."""
    return {index: word for index, word in column.words().items() if word.lower() not in MISSING_WORDS}


def _infer_task(columns: Sequence[LabelColumn]) -> Task:
    """Text and few whole numbers are classes, fractions are regression targets, columns of 0 and 1 are multi-label."""
    numbers = np.concatenate([column.numbers[~np.isnan(column.numbers)] for column in columns])
    if len(columns) > 1:
        return "multilabel" if np.isin(numbers, (0, 1)).all() else "regression"
    column, words = columns[0], list(_unread(columns[0]))
    rows = np.bincount(column.codes, minlength=len(column.values))
    numeric, other = rows[~np.isnan(column.numbers)].sum(), rows[words].sum()
    if numeric > other and (numbers != np.rint(numbers)).any():
        return "regression"
    doubtful = numeric > other and (numbers.min() < -1 or len(numbers) > max(20, numeric**0.5))
    if doubtful and not any(re.fullmatch(r"0\d+", spelled(value)) for value in column.values):  # 007 is a code
        raise ValueError(
            f"{column} has {len(numbers)} distinct whole numbers from {numbers.min():g} to {numbers.max():g}, which "
            "may be classes or amounts. Set the task to 'multiclass' or 'regression'."
        )
    if numeric + other > 20 and len(numbers) + len(words) > 0.9 * (numeric + other):
        raise ValueError(
            f"{column} has {len(numbers) + len(words):,} different values in {numeric + other:,} rows, so it does "
            "not look like classes. Use other labels, or set the task to 'multiclass'."
        )
    return "multiclass"


def _find_classes(column: LabelColumn, as_class: Collection[str]) -> tuple[list[str], list[str]]:
    """The classes, numbers in ascending order and text by code point, and the values that mean "no label".

    Among numbers those are words such as ``NA``, and -1 below two or more classes.
    """
    numbers = {name: number for name, number in zip(map(spelled, column.values), column.numbers, strict=True) if name}
    doubtful = sorted(word for word in column.words().values() if word not in as_class)
    blanks: list[str] = []
    if not _unread(column):
        _check_numbers(column)
        has_none = (column.numbers > -1).sum() >= 2 and not (column.numbers < -1).any()
        blanks = doubtful + [name for name in numbers if has_none and numbers[name] == -1 and name not in as_class]
    elif word := next((w for w in doubtful if w.lower() in MISSING_WORDS or _NO_LABEL.fullmatch(w.lower())), None):
        raise ValueError(
            f"is the label {word!r} a class, or does it mark rows that have no label? For no label, pass "
            f"--unlabelled {word!r} (unlabelled=[{word!r}]). For a class, pass --as-class {word!r} "
            f"(as_class=[{word!r}])."
        )
    names = sorted(numbers.keys() - blanks)
    return names if np.isnan([numbers[name] for name in names]).any() else sorted(
        names, key=numbers.__getitem__
    ), blanks


def classes_of(column: LabelColumn, names: Sequence[str], strict: bool = True) -> Labels:
    """Indices into ``names``, also for the only other spelling of one. ``NA`` and -1 are otherwise unlabelled.

    Any other value is an error, or without ``strict`` unlabelled too.
    """
    exact, uses = {name: index for index, name in enumerate(names)}, Counter(map(_meaning, names))
    close: dict[float | str, int] = dict.fromkeys([*MISSING_WORDS, -1.0], -1)
    close |= {_meaning(name): index for name, index in exact.items() if uses[_meaning(name)] == 1}
    found = np.array([exact.get(text, close.get(_meaning(text), -2)) for text in map(spelled, column.values)], np.int64)
    if strict and len(unknown := column.codes[found[column.codes] == -2]):
        raise ValueError(
            f"{column} has an unknown class in {len(unknown):,} of its rows, such as "
            f"{spelled(column.values[unknown[0]])!r}. The classes are {list(names[:8])}. Name it in `unlabelled`, or "
            "train with it."
        )
    task: Task = "binary" if len(names) == 2 else "multiclass"
    return Labels(torch.from_numpy(found.clip(min=-1)[column.codes]), task, len(names), tuple(names))


def _check_numbers(column: LabelColumn) -> None:
    if bad := [*_unread(column), *np.flatnonzero(np.isinf(column.numbers))]:
        raise ValueError(
            f"{column} has no finite number in {np.isin(column.codes, bad).sum():,} of its rows, such as "
            f"{min(map(spelled, column.values[bad]))!r}. Correct them, or name them in `unlabelled`. For one column of "
            "classes, set the task to 'multiclass'."
        )


def amounts_of(columns: Sequence[LabelColumn], task: Task) -> Labels:
    """``multilabel`` or ``regression`` targets, float32 ``[n, C]`` with NaN where missing."""
    values = np.empty((len(columns[0].codes), len(columns)), np.float32)
    for place, column in enumerate(columns):
        _check_numbers(column)
        known = column.numbers[~np.isnan(column.numbers)]
        if task == "multilabel" and len(other := np.setdiff1d(known, (0, 1))):
            raise ValueError(f"multi-label values must be 0 or 1, but {column} has {other[0]:g}.")
        with np.errstate(over="ignore"):
            values[:, place], error = column.numbers[column.codes], np.abs(known - known.astype(np.float32))
        if np.isinf(error).any() or (len(known) and error.max() > 0.01 * known.std() > 0):
            raise ValueError(
                f"labels near {known.mean():.10g} that vary by {known.std():.3g} do not fit in float32. Subtract a "
                "constant from them, or divide them by one."
            )
    return Labels(torch.from_numpy(values), task, len(columns), tuple(each.name for each in columns if each.name))
