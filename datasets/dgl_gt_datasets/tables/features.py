"""A table's columns to a feature matrix, a block of rows at a time, so that the matrix is the only large thing held."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse
import torch
from torch import Tensor

from dgl_gt_datasets.arrays import sparse_features
from dgl_gt_datasets.tables import bags, cells, dates
from dgl_gt_datasets.tables.encoding import ColumnEncoding
from dgl_gt_datasets.tables.fitting import MAX_CATEGORIES, MAX_WORDS, fit_clock, fit_column, gives_away
from dgl_gt_datasets.tables.names import count, listing
from dgl_gt_datasets.tables.roles import Relation, Roles, column_title
from dgl_gt_datasets.tables.table import Table

BLOCK_ROWS = 1 << 14
_BLOCK_CELLS = 1 << 23
FIT_ROWS = 200_000
LIMIT = 1000.0  # standard deviations from the mean

_ERRORS = {
    "number": "has {cells} with no number in it, such as {example}. Correct or empty them, or name the column in "
    "`categorical` or `ignore` when training",
    "date": "has {cells} with no date in it, such as {example}. Correct them, or name their `date_format`",
    "list": "has {cells} with no list of {width} numbers in it, such as {example}. Give every list one length",
    "infinite": "has {cells} with an infinite value, such as {example}. Correct them, or empty them to mean missing",
}
_NOTES = {
    "unseen": "has {cells} with a category unseen in training, such as {example}",
    "pooled": "has {cells} with a category that was rare or unseen in training, such as {example}",
    "missing": "has {cells} with no value, such as {example}. None was missing in training",
    "clipped": f"has {{cells}} clipped to {LIMIT:,.0f} standard deviations from the training mean, such as {{example}}",
}


def fit_columns(
    table: Table,
    roles: Roles,
    names: Sequence[str],
    rows: np.ndarray,
    classes: np.ndarray,
    time_format: str | None = None,
) -> tuple[list[ColumnEncoding], list[str]]:
    """Encodings and notes from these distinct table rows. ``classes`` has an index or -1 for each.

    Rows are summed in the order given, so that rounding does not depend on the table's order. An edge's dates also
    give the time of day and the weekday, and its own time gives only those, since later times would be out of range.
    """
    notes, of_edges = [], isinstance(roles, Relation)
    if len(rows) > FIT_ROWS:
        whose = f"{roles.name} {'edge ' * of_edges}columns".strip()
        notes.append(f"The {whose}' encoding is fitted on {FIT_ROWS:,} of the {len(rows):,} training rows.")
        drawn = np.random.default_rng(0).choice(len(rows), FIT_ROWS, replace=False)
        rows, classes = rows[drawn], classes[drawn]
    sample, columns = table.pick(names, rows, BLOCK_ROWS), []
    for values in sample:
        if of_edges and values.name in (roles.time, roles.dated):
            columns.append(fit_clock(values, table, table.date_format or time_format))
            continue
        most_words = MAX_CATEGORIES if of_edges else MAX_WORDS  # edge features are never sparse
        column, remark = fit_column(values, table, values.name in roles.categorical, most_words)
        if column and (sign := gives_away(values, classes)):
            remark = f"{sign}. If it is derived from the label, or known only after it, `ignore` it"
        columns.append(column)
        if of_edges and column and column.kind == "date":
            columns.append(fit_clock(values, table, column.date_format))
        notes += [f"{column_title(values.name, roles)} {remark}."] if remark else []
    return [replace(column, table=roles.name) for column in columns if column], notes


class Matrix:
    """Float32 features that start as zeros, and are filled in piece by piece."""

    def __init__(self, rows: int, width: int, sparse: bool = False) -> None:
        self.shape, self.dense = (rows, width), None if sparse else np.zeros((rows, width), np.float32)
        self.entries = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]

    def put(self, rows: np.ndarray, start: int, block: np.ndarray) -> None:
        """Set these rows, from the column ``start`` on."""
        if self.dense is not None:
            self.dense[rows, start : start + block.shape[1]] = block
        else:
            row, column = block.nonzero()
            self.entries.append((rows[row], start + column, block[row, column]))

    def put_ones(self, rows: np.ndarray, columns: np.ndarray) -> None:
        if self.dense is not None:
            self.dense[rows, columns] = 1
        else:
            self.entries.append((rows, columns, np.ones(len(rows), np.float32)))

    def tensor(self) -> Tensor:
        if self.dense is not None:
            return torch.from_numpy(self.dense)
        rows, columns, values = map(np.concatenate, zip(*self.entries, strict=True))
        return sparse_features(scipy.sparse.coo_array((values, (rows, columns)), self.shape))


class Columns:
    """Encodes some columns of one table, block after block. ``whose`` says what a row is, for messages."""

    def __init__(
        self, table: Table, roles: Roles, columns: Sequence[ColumnEncoding], whose: Callable[[int], str]
    ) -> None:
        if absent := list(dict.fromkeys(column.name for column in columns if not table.find(column.name))):
            raise ValueError(
                f"{table.where} lacks {count(len(absent), 'column')} that the model was trained on: {listing(absent)}. "
                "Add them under those names; their cells may be empty."
            )
        self.table, self.roles, self.encoders = table, roles, [_Encoder(column, table, whose) for column in columns]
        self.width = sum(column.width for column in columns)

    def blocks(
        self, positions: np.ndarray, kept: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, pl.DataFrame]]:
        """The table's rows, or those whose ``positions`` are ``kept``, each block with its positions."""
        dense, done = sum(each.column.width for each in self.encoders if not each.is_bag), 0
        names = list(dict.fromkeys(each.name for each in self.encoders))
        for block in self.table.blocks(names, min(BLOCK_ROWS, 1 + _BLOCK_CELLS // max(1, dense))):
            rows = positions[done : (done := done + len(block))]
            if kept is not None and not (own := kept[rows]).all():
                rows, block = rows[own], block.filter(own)
            if len(rows):
                yield rows, block

    def write(self, out: Matrix, start: int, positions: np.ndarray) -> None:
        """Write table row ``r`` into row ``positions[r]`` of ``out``, from its column ``start`` on."""
        for rows, block in self.blocks(positions):
            first = start
            for are_bags, run in itertools.groupby(self.encoders, lambda each: each.is_bag):
                if are_bags:
                    for each in run:
                        row, feature = bags.ones(block[each.name], each.column)
                        out.put_ones(rows[row], first + feature)
                        first += each.column.width
                else:
                    out.put(rows, first, part := self.dense(block, rows, list(run)))
                    first += part.shape[1]

    def dense(self, block: pl.DataFrame, rows: np.ndarray, encoders: Sequence["_Encoder"] = ()) -> np.ndarray:
        """A block's features, from all the columns or some."""
        encoders, first = encoders or self.encoders, 0
        width = sum(each.column.width for each in encoders)
        out = np.zeros((len(block), width), np.float32, order="F" if len(encoders) > 8 else "C")
        for each in encoders:
            each.fill(out[:, first : (first := first + each.column.width)], block.get_column(each.name), rows)
        return out

    def notes(self) -> list[str]:
        """On the odd cells that were met. Those that cannot be read are an error."""
        if errors := [f"{each.name!r} {error}" for each in self.encoders for error in each.report(_ERRORS)]:
            more = f" There are {count(len(errors) - 1, 'more such problem')}." if len(errors) > 1 else ""
            raise ValueError(f"in {self.table.where}, column {errors[0]}{more}")
        found = ((each.column.name, note) for each in self.encoders for note in each.report(_NOTES))
        return [f"{column_title(name, self.roles)} {note}" for name, note in found]


class _Encoder:
    """Encodes the blocks of one column, and counts its odd cells over all of them."""

    def __init__(self, column: ColumnEncoding, table: Table, whose: Callable[[int], str]) -> None:
        self.column, self.name, self.mark, self.whose = column, table.require(column.name, "ignore"), table.mark, whose
        is_unix = column.date_format in dates.UNIX_FORMS
        self.date_format = column.date_format if is_unix else table.date_format or column.date_format
        self.mean = np.array(column.mean)
        self.std = np.array([std or np.inf for std in column.std])  # what was constant in training stays zero
        self.found: dict[str, tuple[int, str]] = {}
        self.is_bag = column.kind in ("words", "tags")

    def fill(self, out: np.ndarray, block: pl.Series, rows: np.ndarray) -> None:
        """Write the features of a block into ``out``, which holds zeros."""
        if self.is_bag:
            out[bags.ones(block, self.column)] = 1
            return
        odd = {"category": self._categories, "clock": self._clock}.get(self.column.kind, self._amounts)(out, block)
        if self.column.flags_missing:
            out[:, -1] = odd.pop("missing", 0)
        for what, mask in odd.items():
            if mask.any():
                row = int(mask.argmax())
                example = f"{listing(block[row : row + 1].to_list())} for {self.whose(int(rows[row]))}"
                total, example = self.found.get(what, (0, example))
                self.found[what] = total + int(mask.sum()), example

    def report(self, messages: dict[str, str]) -> list[str]:
        """A sentence for each of these kinds of odd cell that was met."""
        return [
            messages[what].format(cells=count(total, "cell"), example=example, width=len(self.mean)) + "."
            for what, (total, example) in self.found.items()
            if what in messages
        ]

    def _categories(self, out: np.ndarray, block: pl.Series) -> dict[str, np.ndarray]:
        values = cells.text(block)
        index = cells.indices(values, self.column.categories).fill_null(-1).to_numpy()
        missing = values.is_null().to_numpy()
        other = (index < 0) & ~missing
        out[index >= 0, index[index >= 0]] = 1
        if self.column.pooled:
            out[:, len(self.column.categories)] = other
        return {"missing": missing, "pooled" if self.column.pooled else "unseen": other}

    def _clock(self, out: np.ndarray, block: pl.Series) -> dict[str, np.ndarray]:
        days = dates.clock_days(block, self.date_format, self.mark)
        angles = 2 * np.pi * (days.to_numpy()[:, None] / self.column.periods % 1)
        out[:] = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)]))
        return {"date": cells.unread(block, days).to_numpy()}

    def _amounts(self, out: np.ndarray, block: pl.Series) -> dict[str, np.ndarray]:
        values, odd = self._read(block)
        scores = out[:, : len(self.mean)]
        with np.errstate(over="ignore", invalid="ignore"):
            np.divide(values - self.mean, self.std, out=scores, casting="same_kind")
        if not -LIMIT <= scores.min(initial=0) <= scores.max(initial=0) <= LIMIT:  # also where any is NaN
            odd |= {
                "infinite": np.isinf(values).any(1),
                "missing": np.isnan(values).all(1),
                "clipped": (np.abs(scores) > LIMIT).any(1),
            }
            scores[:] = np.nan_to_num(scores.clip(-LIMIT, LIMIT), copy=False)
        return odd

    def _read(self, block: pl.Series) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The block as ``[rows, len(mean)]``, NaN where missing, and the cells that are not of the column's kind."""
        kind, width = self.column.kind, len(self.mean)
        if kind == "number" and block.dtype.is_float():
            return block.to_numpy()[:, None], {}
        if kind != "list":
            values = dates.days(block, self.date_format) if kind == "date" else cells.numbers(block, self.mark)
            return values.to_numpy()[:, None], {kind: cells.unread(block, values).to_numpy()}
        values = cells.lists(block)
        lengths = values.list.len().fill_null(0).to_numpy()
        whole = lengths == width
        if whole.all():
            return values.list.to_array(width).to_numpy(), {}
        matrix = np.full((len(block), width), np.nan)
        matrix[whole] = values.filter(whole).list.to_array(width).to_numpy()
        return matrix, {kind: cells.unread(block, values).to_numpy() | (~whole & (lengths > 0))}
