"""Choosing, from its training rows, how a column becomes features."""

from dataclasses import replace

import numpy as np
import polars as pl

from dgl_gt.features.scaling import moments
from dgl_gt_datasets.tables import bags, cells, dates
from dgl_gt_datasets.tables.encoding import ColumnEncoding
from dgl_gt_datasets.tables.names import count, listing
from dgl_gt_datasets.tables.table import Table

MAX_CATEGORIES = 64
MAX_WORDS = 4096
_WIDE, _SPARSE = 100, 0.1  # a list of more elements, with a smaller share of them other than 0, keeps its zeros
_FEW_ROWS = 10  # fewer values than this may all differ by chance
_CHANCE = 1e-4  # of so many rows sharing a class, below which it is no accident

Fitted = tuple[ColumnEncoding | None, str]
"""A column's encoding, or None if it is left out, and a remark on it, or ""."""


def fit_column(column: pl.Series, table: Table, categorical: bool, most_words: int) -> Fitted:
    """Text is a number, a date or a list if most of it reads so. Encoding then reports the cells that do not."""
    name, dtype = column.name, column.dtype
    if categorical or dtype in (pl.Categorical, pl.Enum):
        return _fit_categories(column, categorical, 0)
    if isinstance(dtype, pl.List | pl.Array):
        return (
            _fit_bag(column, "tags", most_words)
            if dtype.inner in (pl.String, pl.Categorical, pl.Enum)
            else _fit_list(column)
        )
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration, pl.Time):
        return None, f"is left out: its type, {dtype}, is not supported. Convert it to numbers or text"
    if dtype.is_temporal():
        return _fit_scalar(ColumnEncoding(name, "date"), dates.days(column))
    form = table.date_format
    if dtype != pl.String and not (form and dtype.is_integer()):
        return _fit_scalar(ColumnEncoding(name, "number"), cells.numbers(column, table.mark))

    present = cells.words(column).drop_nulls()

    def mostly(values: pl.Series) -> bool:
        return 2 * values.count() > len(present)

    if not (form and mostly(dates.days(column, form))):
        if cells.is_numeric(column):
            return _fit_scalar(ColumnEncoding(name, "number"), cells.numbers(column, table.mark))
        form = _date_order(unclear, table) if mostly(unclear := dates.open_order(column)) else None
    if mostly(values := dates.days(column, form)):
        encoding, remark = _fit_scalar(ColumnEncoding(name, "date", date_format=form), values)
        return encoding, remark or (f"is read as dates in the form {form}" if form else "")
    if mostly(cells.lists(column)):
        return _fit_list(column)
    return _fit_categories(column, False, most_words)


def _date_order(unclear: pl.Series, table: Table) -> str:
    """The form of dates such as 01/02/2024, going by the training rows, or else by the whole column."""
    return dates.settle_order(unclear) or dates.form_of(dates.open_order(table.read([unclear.name])[unclear.name]))


def gives_away(column: pl.Series, classes: np.ndarray) -> str:
    """How a column tells the class of the labelled rows, as one made from the label would, or ""."""
    column, classes = column.filter(classes >= 0), classes[classes >= 0]
    if column.dtype == pl.Object or len(classes) < 2 * _FEW_ROWS:
        return ""
    if not column.dtype.is_nested() and _mirrors(column, classes):
        return "matches the label one to one"
    if column.dtype == pl.String:
        column = cells.words(column).str.replace(r"^0+([.,]0*)?$", "0")
    filled = (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null().to_numpy()
    signs = {"filled": filled, "empty": ~filled}
    if column.dtype.is_numeric() or column.dtype == pl.String:
        signs["other than 0"] = filled & column.ne_missing("0" if column.dtype == pl.String else 0).to_numpy()
    for sign, rows in signs.items():
        if len(found := classes[rows]) and (found == found[0]).all():
            members = (classes == found[0]).sum()
            if 2 * len(found) >= members and (members / len(classes)) ** len(found) < _CHANCE:
                return f"is {sign} only in rows of one class, so it gives the label away"
    return ""


def _mirrors(column: pl.Series, classes: np.ndarray) -> bool:
    """Whether there is a value for each class and a class for each value, as in a copy of the label."""
    for step in (len(classes) // _FEW_ROWS // 2, 1):  # a few rows clear most columns
        pairs = pl.DataFrame({"value": column.gather_every(step), "class": classes[::step]}).unique()
        if pairs["value"].is_duplicated().any() or pairs["class"].is_duplicated().any():
            return False
    return 1 < len(pairs) <= len(classes) // 2


def _fit_scalar(column: ColumnEncoding, values: pl.Series) -> Fitted:
    array = values.to_numpy()
    missing = int(np.isnan(array).sum())
    (mean,), (std,) = (each.tolist() for each in moments(array[:, None]))
    if missing == len(array):
        return None, "is left out: it is empty in the training rows"
    if std == 0 and not missing and np.isfinite(array).all():
        return None, "is left out: it is constant in the training rows"
    remark = ""
    if column.kind == "number" and len(array) >= 100 and (array == array.round()).all() and values.is_unique().all():
        remark = "is a different whole number in every row, and is used as an amount. If it is an id, `ignore` it"
    return replace(column, mean=(mean,), std=(std,), flags_missing=missing > 0), remark


def _fit_list(column: pl.Series) -> Fitted:
    values = cells.lists(column)
    lengths = values.list.len().fill_null(0)
    if not lengths.max():
        return None, "is left out: it holds no list of numbers in the training rows"
    width = int(np.bincount(lengths.filter(lengths > 0)).argmax())  # encoding reports the other lengths
    matrix = values.filter(lengths == width).list.to_array(width).to_numpy()
    if width > _WIDE and 0 < (filled := np.count_nonzero(matrix)) < _SPARSE * matrix.size:
        entries = matrix[matrix != 0]
        mean, std = (0.0,) * width, (float(np.hypot(*moments(entries.reshape(filled, 1)))[0]),) * width
    else:
        mean, std = (tuple(each.tolist()) for each in moments(matrix))
    return ColumnEncoding(column.name, "list", mean, std, flags_missing=len(matrix) < len(column)), ""


def _fit_bag(column: pl.Series, kind: str, most: int) -> Fitted:
    if (encoding := bags.fit_bag(column, kind, most)) is None:
        return None, f"is left out: its {kind} are each in one training row, or in all"
    return encoding, f"is read as {kind}, with a 0/1 feature for each of the {encoding.width:,} most common"


def fit_clock(column: pl.Series, table: Table, form: str | None) -> ColumnEncoding | None:
    """The time of day and the weekday of a column of times, as far as they vary and recur in it."""
    if not dates.is_dated(column, form):
        unit = dates.units_a_second(cells.numbers(column, table.mark).to_numpy())
        if (form := next((name for name, each in dates.UNIX_FORMS.items() if each == unit), None)) is None:
            return None
    if not len(days := dates.clock_days(column, form, table.mark).drop_nulls().drop_nans().to_numpy()):
        return None
    periods = tuple(period for period in (1, 7) if np.ptp(days) > 2 * period and np.ptp(days % period) > 1e-3)
    return ColumnEncoding(column.name, "clock", date_format=form, periods=periods) if periods else None


def _fit_categories(column: pl.Series, asked: bool, most_words: int) -> Fitted:
    values = cells.text(column).str.normalize("NFC").alias("value")
    tally = values.drop_nulls().value_counts().sort(["count", "value"], descending=[True, False])
    if values.n_unique() == 1:
        return None, f"is left out: it is {'constant' if len(tally) else 'empty'} in the training rows"
    all_differ = not asked and values.count() >= _FEW_ROWS and len(tally) > 0.9 * values.count()
    if most_words and (all_differ or len(tally) > MAX_CATEGORIES) and (kind := bags.kind_of_text(tally["value"])):
        return _fit_bag(column, kind, most_words)
    if all_differ:
        return None, (
            f"is left out: it looks like a name or an id, with {count(len(tally), 'different value')} in "
            f"{count(values.count(), 'training row')}"
        )
    kept, remark = tally, ""
    if len(tally) > MAX_CATEGORIES:
        kept = tally.filter(pl.col("count") > 1).head(MAX_CATEGORIES)
        remark = (
            f"has {len(tally):,} categories. The {len(kept)} most common have a feature each, and the rest "
            f"({1 - kept['count'].sum() / values.count():.0%} of the training values) are pooled in one"
        )
    elif alike := cells.alike(kept["value"]):
        remark = f"has {listing(alike)} as different categories. If they are one, spell it one way"
    elif not asked and kept["value"].str.contains(r"^\d+$").all():
        remark = f"is read as categories, not as amounts: it holds codes such as {kept['value'].min()!r}"
    categories = tuple(sorted(kept["value"]))
    return ColumnEncoding(
        column.name, "category", categories=categories, pooled=len(kept) < len(tally), flags_missing=values.has_nulls()
    ), remark
