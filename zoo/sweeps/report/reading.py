"""A sweep's results from its ``results.csv`` alone."""

import os
from pathlib import Path
from typing import get_args

import polars as pl
from polars.selectors import numeric as numbers

from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Metric
from zoo.sweeps.report.results import COLUMNS, Row, SweepResult

_CELL = ("model", "seed", "split", "train_fraction", "test_fraction")
_FILLED = ("model", "seed", "train_fraction", "test_fraction", "metric", "status")
_TEXT = ("model", "split", "metric", "status", "run", "error")
_WHOLE = ("seed", "nodes", "edges", "labelled", "epochs", "epoch", "bytes")  # how the names of such columns end
_TYPES = {name: pl.String if name in _TEXT else pl.Float64 for name in COLUMNS}


def _rows(path: Path) -> list[Row]:
    if not (file := path / "results.csv" if path.is_dir() else path).is_file():
        raise FileNotFoundError(f"there is no {file}. `dgl-gt sweep --out DIR` writes a results.csv.")
    advice = "Give a results.csv as a sweep wrote it."
    try:
        table = pl.read_csv(file.read_bytes(), schema_overrides=_TYPES)  # pandas saves 3 as 3.0 beside a gap
        table = table.with_columns(pl.when(numbers().is_finite()).then(numbers()))
        table = table.cast({name: pl.Int64 for name in table.columns if name in _TYPES and name.endswith(_WHOLE)})
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"cannot read {file}: {str(error).splitlines()[0]}. {advice}") from None
    if missing := [name for name in (*_FILLED, "score", "train_seconds") if name not in table.columns]:
        raise ValueError(f"{file} has no column {missing[0]!r}. {advice}")
    rows = [{name: row.get(name) for name in COLUMNS} for row in table.to_dicts() if any(row.values())]
    for number, row in enumerate(rows, 1):
        if empty := [name for name in _FILLED + ("train_seconds",) * (row["score"] is not None) if row[name] is None]:
            raise ValueError(f"row {number} of {file} has no {empty[0]}. {advice}")
    return rows


def read_results(*paths: str | os.PathLike[str], margin: float = 0.01) -> SweepResult:
    """The cells of one or more sweeps on the same data, each a file or a folder. Of a repeated cell the last counts."""
    cells = {tuple(row[name] for name in _CELL): row for path in paths for row in _rows(Path(path).expanduser())}
    if len(metrics := sorted({row["metric"] for row in cells.values()})) != 1:
        raise ValueError(f"the results must have rows of one metric, got {metrics or 'no row'}.")
    check_choice("metric", metrics[0], get_args(Metric))
    return SweepResult(list(cells.values()), metrics[0], margin, [])
