"""When each node and edge came to be, and the tables as they were at a moment."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any, TypeVar

import numpy as np
import polars as pl

from dgl_gt_datasets.tables import cells, dates
from dgl_gt_datasets.tables.ids import comparable, id_frames
from dgl_gt_datasets.tables.names import count, fold, listing
from dgl_gt_datasets.tables.roles import Kind, Relation
from dgl_gt_datasets.tables.table import CutTable, Table

_TIME_LIKE = re.compile(r"time|date|epoch|(^|_)(ts|at|when)$|^column_\d+$")
_Roles = TypeVar("_Roles", Kind, Relation)


def read_times(table: Table, name: str, settled: dict[str, Any]) -> tuple[np.ndarray, float | None]:
    """A column's times, and how many of their units make a second if they count from 1970.

    The form of its dates is kept in ``settled``, for later tables.
    """
    form = table.date_format or settled.get("time_format")
    times, are_dates, form = dates.seconds(table.read([name])[name], form, table.mark, table.where)
    settled |= {"time_format": form} if form else {}
    return times, 1 if are_dates else dates.units_a_second(times)


def all_times(tables: Sequence[Kind | Relation], settled: dict[str, Any]) -> list[np.ndarray | None]:
    """The times of each table that has a ``time`` column, once it is clear that they are on one scale."""
    found = [
        read_times(each.table, each.time, settled[each.key]) if each.table and each.time else None for each in tables
    ]
    units = {
        read[1]: each.time for each, read in zip(tables, found, strict=True) if read and np.isfinite(read[0]).any()
    }
    if len(units) > 1:
        raise ValueError(
            f"the time columns {listing(list(units.values()))} are not on one scale. Give all of them as dates, or "
            "as numbers of one unit."
        )
    return [read and read[0] for read in found]


def dated_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those of these columns that hold dates, or Unix times under a name that suggests them."""
    found = []
    for name in names:
        if not ((suggests := _TIME_LIKE.search(fold(name))) or table.dtype(name) in (pl.String, pl.Date, pl.Datetime)):
            continue
        column = table.read([name])[name]
        some = column.gather_every(1 + len(column) // 1000)
        is_unix = suggests and cells.is_numeric(some) and dates.units_a_second(cells.numbers(some, ".").to_numpy())
        found += [name] if is_unix or dates.is_dated(column, table.date_format) else []
    return found


def undated_notes(relations: Sequence[Relation]) -> list[str]:
    """A note on each edge table whose dates nothing heeds."""
    return [
        f"Column {found[0]!r} of {each.table.where} holds times, but every node reads all edges, also those later than "
        f"its label, so scores may be too good. Pass --as-of DATE to leave later edges out or, for links or labels "
        f"that came one after the other, --time {found[0]!r} to split past from future."
        for each in relations
        if not (each.time or each.dated)
        if (found := dated_columns(each.table, [name for name in each.table.names if name not in each.ends]))
    ]


def cut_off(
    kinds: Sequence[Kind], relations: Sequence[Relation], as_of: Any, ignored: Sequence[str], settled: dict[str, Any]
) -> tuple[list[Kind], list[Relation], list[str]]:
    """The tables without the rows that are later than ``as_of``, nor the edges of such nodes, and notes."""
    is_named = any(each.time for each in (*kinds, *relations))
    notes: list[str] = []

    def with_dated(each: _Roles, taken: Sequence[str]) -> _Roles:
        if is_named or each.table is None:
            return replace(each, dated=each.time)
        names = [name for name in each.table.names if name not in (*taken, *ignored)]
        if len(found := dated_columns(each.table, names)) > 1:
            raise ValueError(
                f"{each.table.where} has the dated columns {listing(found)}. Name the one that `as_of` goes by with "
                "--time (time=), or `ignore` the others."
            )
        return replace(each, dated=found[0] if found else None)

    def is_early(table: Table, roles: Kind | Relation) -> np.ndarray:
        assert roles.dated
        times, unit = read_times(table, roles.dated, settled[roles.key])
        early = np.isnan(times)
        early |= early.all() or times <= _moment(as_of, unit, roles.dated, table)
        if len(early) and not early.any():
            raise ValueError(
                f"every row of {table.where} is later than {as_of}, by {roles.dated!r}. Name a later time."
            )
        rows = f"{(~early).sum():,} of {count(len(early), 'row')}"
        notes.append(f"As of {as_of}, by {roles.dated!r}: left out {rows} of {table.where}.")
        return early

    kinds = [with_dated(each, (each.id, *each.labels)) for each in kinds]
    relations = [with_dated(each, each.ends) for each in relations]
    if not any(each.dated for each in (*kinds, *relations)):
        raise ValueError("`as_of` needs times, but no table has a column of dates. Name one with --time (time=).")
    late: dict[str, pl.DataFrame] = {}
    for place, kind in enumerate(kinds):
        if kind.table and kind.dated and not (early := is_early(kind.table, kind)).all():
            ids = id_frames(kind.table, kind.id, kind.graph)[1]
            late[kind.name] = ids.filter(~early).join(ids.filter(early), on=ids.columns, how="anti")
            kinds[place] = replace(kind, table=CutTable(kind.table, early))
    for place, relation in enumerate(relations):
        masks = [is_early(relation.table, relation)] if relation.dated else []
        for end, name in zip(relation.ends, relation.types, strict=True):
            if name in late:
                ends, gone = comparable(id_frames(relation.table, end, relation.graph)[1], late[name])
                gone = gone.select(ends.columns).unique().with_columns(late=True)
                masks.append(ends.join(gone, ends.columns, "left", maintain_order="left")["late"].is_null().to_numpy())
        if masks:
            relations[place] = replace(relation, table=CutTable(relation.table, np.logical_and.reduce(masks)))
    return kinds, relations, notes


def _moment(as_of: Any, unit: float | None, name: str, table: Table) -> float:
    """The last time that is kept, on a column's scale. A day without a time of day is kept whole."""
    text = pl.Series("as_of", [as_of.isoformat() if isinstance(as_of, date) else str(as_of).strip()])
    day = dates.days(text, table.date_format)[0]
    if day is not None and unit is not None:
        return (round(day * 86_400_000) / 1000 + (0 if ":" in text[0] else 86_400 - 1e-3)) * unit
    number = text.cast(pl.Float64, strict=False).fill_nan(None)[0]
    if number is not None and unit in (None, dates.units_a_second(np.array([number]))):
        return number
    wanted = "a number" if unit is None else "a date such as 2024-12-31, or a time such as 2024-12-31T12:00Z"
    raise ValueError(f"to cut by column {name!r} of {table.where}, `as_of` must be {wanted}. Got {as_of!r}.")
