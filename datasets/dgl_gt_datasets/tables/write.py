"""Predictions to CSV, TSV or Parquet."""

import csv
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dgl_gt._runtime.files import atomic_path
from dgl_gt_datasets.tables.names import check_distinct, count

_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet")
_FORMULA = r"^\s*[=+@\-\x{FF1D}\x{FF0B}\x{FF20}\x{FF0D}]"  # some spreadsheets run the full-width signs too
_NUMBER = r"^[+-]?\d*\.?\d+([eE][+-]?\d+)?$"
_WRITTEN = re.compile(
    r"(?s)(prediction|probability|embedding|label)(_.*)?|id|type|split|(source|target)(_type)?|score|rank"
)
_EXPLAINING = {"effect", "importance", "contribution", "attribution", "influence"}

Columns = Mapping[str, pl.Series | np.ndarray]


def check_output_path(
    path: str | os.PathLike[str], *, inputs: Iterable[str | os.PathLike[str]] = (), overwrite: bool = False
) -> Path:
    """Raise now if predictions could not be written to ``path``, or would land on or in one of ``inputs``.

    Without ``overwrite``, the only file that may be there already is an earlier table of predictions.
    """
    target = Path(path).expanduser()
    if not target.name.lower().endswith(_SUFFIXES):
        raise ValueError(f"cannot tell a format from the name {target}. End it in one of {', '.join(_SUFFIXES)}.")
    for source in inputs:
        if target.resolve().is_relative_to(Path(source).expanduser().resolve()):
            raise ValueError(f"writing {target} would change the input {source}. Choose another path.")
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Name a file.")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(f"cannot write {target}: {folder} is a file. Choose another folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {target}: {folder} is read-only. Choose another folder.")
    if not overwrite and target.exists() and target.stat().st_size and not _holds_predictions(target):
        raise FileExistsError(
            f"{target} exists and is not a table of predictions. Choose another path, or replace it with "
            "--overwrite (overwrite=True)."
        )
    return target


def _open(path: Path, mode: str) -> Any:
    return gzip.open(path, mode, compresslevel=3) if path.suffix.lower() == ".gz" else path.open(mode)


def _separator(path: Path) -> str:
    return "\t" if path.name.lower().removesuffix(".gz").endswith(".tsv") else ","


def _holds_predictions(path: Path) -> bool:
    """Whether a file has a column of results, and no column that someone else must have added."""
    try:
        if path.suffix.lower() == ".parquet":
            names = pl.scan_parquet(path, glob=False).collect_schema().names()
        else:
            with _open(path, "rb") as file:
                names = next(csv.reader(map(bytes.decode, file), delimiter=_separator(path)), [])
    except (ValueError, OSError, EOFError, csv.Error, zlib.error, pl.exceptions.PolarsError):
        return False
    if names[:2] == ["id", "kind"]:  # an explanation, which also holds cells of the user's columns
        return not _EXPLAINING.isdisjoint(names)
    is_result = any(name.startswith("prediction") for name in names) or {"source", "target", "score"} <= set(names)
    return is_result and all(map(_WRITTEN.fullmatch, names))


def write_predictions(
    path: str | os.PathLike[str], columns: Columns, *, overwrite: bool = False, escape_formulas: bool = True
) -> list[str]:
    """Write columns of one length, atomically, and return notes for the user.

    Args:
        columns: a 2-D array becomes a list column in Parquet, and ``name_0``, ``name_1``, ... in a text file.
        overwrite: replace a file even if it is not a table of predictions.
        escape_formulas: in a text file, put ``'`` before values and column names that a spreadsheet would run as a
            formula. A note counts them.
    """
    target = check_output_path(path, overwrite=overwrite)
    shapes = {name: values.shape for name, values in columns.items()}
    if len({shape[0] for shape in shapes.values()}) != 1 or max(map(len, shapes.values())) > 2:
        raise ValueError(f"the columns must be vectors or matrices with one number of rows, got {shapes}.")
    is_text = target.suffix.lower() != ".parquet"
    parts = [part for name, values in columns.items() for part in _series(name, values, flat=is_text)]
    check_distinct([part.name for part in parts], "the output")
    frame, notes = _without_formulas(parts) if is_text and escape_formulas else (pl.DataFrame(parts), [])
    try:
        with atomic_path(target) as temporary:
            if is_text:
                with _open(temporary, "wb") as file:
                    frame.write_csv(file, separator=_separator(target), quote_style="non_numeric")
            else:
                frame.write_parquet(temporary)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"cannot write {target}: {error}. Pass columns of numbers or text.") from error
    return notes


def _series(name: str, values: pl.Series | np.ndarray, flat: bool) -> list[pl.Series]:
    if len(values.shape) == 1:
        return [pl.Series(name, values)]
    if flat:
        return [pl.Series(f"{name}_{place}", column) for place, column in enumerate(np.asarray(values).T)]
    return [pl.Series(name, np.ravel(values)).reshape(values.shape).arr.to_list()]


def _without_formulas(columns: list[pl.Series]) -> tuple[pl.DataFrame, list[str]]:
    """The columns as a frame in which no text, nor any name, starts like a formula, and a note if one did."""
    changed: list[str] = []

    def escaped(text: pl.Series) -> pl.Series:
        risky = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
        changed.extend(text.filter(risky))
        return ("'" + text).zip_with(risky, text).alias(text.name)

    frame = pl.DataFrame(columns)
    frame = frame.with_columns(map(escaped, frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))))
    frame.columns = escaped(pl.Series(frame.columns)).to_list()
    return frame, [
        f"Put ' before {count(len(changed), 'cell')} that a spreadsheet would run as a formula, such as {example!r}. "
        "For exact text, write Parquet or pass --no-escape-formulas (escape_formulas=False)."
        for example in changed[:1]
    ]
