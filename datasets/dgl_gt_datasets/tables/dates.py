"""Dates and times, whether typed (Parquet) or spelled (CSV)."""

import numpy as np
import polars as pl

from dgl_gt_datasets.tables import cells, duck
from dgl_gt_datasets.tables.names import count

_DAY = 86_400_000  # milliseconds
UNIX_FORMS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}  # with their units a second
_LIKE_DATE = r"^(\d{4}[-/]\d\d?[-/]\d|\d\d?\.\d\d?\.\d{4}|\d\d?[-/ ][A-Za-z]+[-/ ]\d\d|[A-Za-z]{3,9} \d\d?,? \d{4})"
_OPEN_ORDER = r"^(\d\d?[/-]\d\d?[/-]\d{2,4}|\d\d\.\d\d\.\d\d)\b"
_ORDERS = ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"]
_FULL_YEAR = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d/%b/%Y", "%d %b %Y", "%d %B %Y"]
_MONTH_FIRST = ["%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"]
_SHORT_YEAR = ["%d-%b-%y", "%d %b %y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I:%M%p", " %I.%M.%S.%f %p"]
# DuckDB's cast wants seconds before a zone, and no space before an offset.
_WITH_SECONDS = r"regexp_replace(cell, '([T ]\d\d:\d\d)([Z+ -])', '\1:00\2')"
_AS_DATABASES_WRITE = rf"try_cast(regexp_replace({_WITH_SECONDS}, ' ([+-]\d\d)', '\1') AS TIMESTAMPTZ)"


def days(column: pl.Series, form: str | None = None) -> pl.Series:
    """Float64 days since 1970 in UTC. Null where text is no date, or leaves day and month open without ``form``."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("ms") / _DAY
    text = cells.text(column)
    found = _in_forms(text, [form]) if form else pl.Series(column.name, dtype=pl.Int64).clear(len(text))
    if (rows := found.is_null() & text.str.contains(r"^\d{4}[-/]\d\d?[-/]\d")).any():
        found = found.scatter(rows.arg_true(), duck.select(f"epoch_ms({_AS_DATABASES_WRITE})", text.filter(rows), {}))
    for forms in (_SHORT_YEAR, _FULL_YEAR + _MONTH_FIRST):
        if found.has_nulls() and (rows := found.is_null() & text.str.contains(_LIKE_DATE)).any():
            found = found.scatter(rows.arg_true(), _in_forms(text.filter(rows), forms))
    return found / _DAY


def _in_forms(text: pl.Series, forms: list[str]) -> pl.Series:
    """Milliseconds since 1970, for text in one of these forms, with or without a time after it."""
    import duckdb

    if all("%Y" in form for form in forms):  # DuckDB would read 1/2/24 as the year 24
        text = text.set(~text.str.contains(r"\d{4}").fill_null(False), None)
    timed = [form + time for form in forms for time in ([""] if "%M" in form else _TIMES)]
    try:
        return duck.select("epoch_ms(try_strptime(cell, $forms))", text, {"forms": timed})
    except duckdb.InvalidInputException as error:
        raise ValueError(f"cannot use the date format {forms[0]!r}. Write it like %d/%m/%Y. {error}") from error


def open_order(column: pl.Series) -> pl.Series:
    """The cells such as ``01/02/2024``, which alone do not tell the day from the month."""
    text = cells.text(column)
    return text.filter(text.str.contains(_OPEN_ORDER))


def settle_order(unclear: pl.Series) -> str | None:
    """The one form that reads more of the cells of ``open_order`` than any other, or None."""
    unclear = unclear.unique(maintain_order=True)
    mark, short = next(each for each in unclear[0] if not each.isdigit()), unclear.str.contains(r"^\d+\D\d+\D\d\d\b")
    forms = [order.replace("/", mark) for order in _ORDERS if ("%y" in order) == short.all()]
    (most, best), (second, _), *_ = sorted(((_in_forms(unclear, [form]).count(), form) for form in forms), reverse=True)
    return best if most > second else None


def is_dated(column: pl.Series, form: str | None = None) -> bool:
    """Whether most of a column's values are dates, going by a few."""
    if column.dtype != pl.String and not (form and column.dtype.is_integer()):
        return column.dtype in (pl.Date, pl.Datetime)
    column = column.filter(column.cast(pl.String) != "")
    some = cells.words(column.gather_every(1 + len(column) // 1000)).drop_nulls()
    may_be = some.str.contains(_LIKE_DATE) | some.str.contains(_OPEN_ORDER)
    return 2 * (may_be | days(some, form).is_not_null() if form else may_be).sum() > len(some)


def form_of(unclear: pl.Series) -> str:
    """``settle_order``, for cells that must settle it."""
    if form := settle_order(unclear):
        return form
    raise ValueError(
        f"column {unclear.name!r} seems to hold dates in a form that can be read in several ways, such as "
        f"{unclear[0]!r}. Name it with `date_format`, such as %d/%m/%Y or %m/%d/%Y, or name the column in "
        "`categorical` or `ignore`."
    )


def seconds(column: pl.Series, form: str | None, mark: str | None, where: str) -> tuple[np.ndarray, bool, str | None]:
    """Times as Unix seconds or as their own numbers, NaN where empty; whether they were dates, and their form."""
    if dated := is_dated(column, form):
        if column.dtype == pl.String and not form and len(unclear := open_order(column)):
            form = form_of(unclear)
        values = (days(column, form) * _DAY).round() / 1000
    else:
        values = cells.numbers(column, mark)
    times = values.to_numpy(writable=True)
    if len(bad := np.flatnonzero(cells.unread(column, values).to_numpy() | np.isinf(times))):
        raise ValueError(
            f"time column {column.name!r} of {where} has {count(len(bad), 'cell')} with no time in it, such as "
            f"{column[int(bad[0])]!r} in row {bad[0] + 1:,}. Correct or empty them, or name their `date_format`."
        )
    return times, dated, form if dated else None


def units_a_second(numbers: np.ndarray) -> float | None:
    """1 for numbers that look like Unix seconds of 1973 to 2096, 1,000 for milliseconds and so on, and else None."""
    middle = np.median(known) if len(known := numbers[np.isfinite(numbers)]) else 0
    return next((unit for unit in UNIX_FORMS.values() if 1e8 <= middle / unit < 4e9), None)


def clock_days(column: pl.Series, form: str | None, mark: str | None) -> pl.Series:
    """``days``, also of numbers in one of ``UNIX_FORMS``."""
    if form not in UNIX_FORMS or column.dtype.is_temporal():
        return days(column, form)
    return cells.numbers(column, mark) / UNIX_FORMS[form] / 86_400
