"""The node table to a feature matrix, a block of rows at a time, so that the matrix is the only large thing held."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from dgl_gt_datasets.tables import cells, dates
from dgl_gt_datasets.tables.encoding import ColumnEncoding
from dgl_gt_datasets.tables.fitting import fit_column, gives_away
from dgl_gt_datasets.tables.names import count, listing
from dgl_gt_datasets.tables.table import Table

BLOCK_ROWS = 1 << 14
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


def _blocks(table: Table, names: Sequence[str]) -> Iterator[tuple[slice, pl.DataFrame]]:
    """Each block with the table rows that it holds."""
    start = 0
    for block in table.blocks(names, BLOCK_ROWS):
        yield slice(start, start + len(block)), block
        start += len(block)


def fit_columns(
    table: Table, names: Sequence[str], categorical: Collection[str], rows: np.ndarray, classes: np.ndarray
) -> tuple[tuple[ColumnEncoding, ...], list[str]]:
    """Encodings and notes from these distinct table rows. ``classes`` has an index or -1 for each.

    Rows are summed in the order given, so that rounding does not depend on the table's order.
    """
    notes = []
    if len(rows) > FIT_ROWS:
        notes.append(f"The columns' encoding is fitted on {FIT_ROWS:,} of the {len(rows):,} training rows.")
        drawn = np.random.default_rng(0).choice(len(rows), FIT_ROWS, replace=False)
        rows, classes = rows[drawn], classes[drawn]
    ascending = np.sort(rows)
    picked = [
        block[ascending[slice(*ascending.searchsorted([span.start, span.stop]))] - span.start]
        for span, block in _blocks(table, names)
    ]
    sample, order = pl.concat(picked), ascending.searchsorted(rows)
    columns = []
    for name in names:
        values = sample[name].gather(order)
        column, remark = fit_column(values, table, name in categorical)
        if column and (sign := gives_away(values, classes)):
            remark = f"{sign}. If it is derived from the label, or known only after it, `ignore` it"
        columns += [column] if column else []
        notes += [f"Column {name!r} {remark}."] if remark else []
    return tuple(columns), notes


def encode_columns(
    table: Table, columns: Sequence[ColumnEncoding], ids: pl.Series, positions: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Float32 ``[N, F]`` with table row ``r`` at ``positions[r]``, and notes. ``ids`` has a row a node."""
    names = [found for column in columns if (found := table.find(column.name))]
    if absent := [column.name for column in columns if not table.find(column.name)]:
        raise ValueError(
            f"{table.where} lacks {count(len(absent), 'column')} that the model was trained on: {listing(absent)}. "
            "Add them under those names; their cells may be empty."
        )
    encoders = [_Encoder(column, table, ids) for column in columns]
    bounds = np.cumsum([0, *(column.width for column in columns)])
    features = np.empty((len(positions), bounds[-1]), np.float32)
    for span, block in _blocks(table, list(dict.fromkeys(names))):
        out = np.zeros((len(block), bounds[-1]), np.float32, order="F" if len(columns) > 8 else "C")
        for encoder, name, start, stop in zip(encoders, names, bounds, bounds[1:], strict=False):
            encoder.fill(out[:, start:stop], block[name], positions[span])
        features[positions[span]] = out
    if errors := [error for encoder in encoders for error in encoder.report(_ERRORS)]:
        more = f" There are {count(len(errors) - 1, 'more such problem')}." if len(errors) > 1 else ""
        raise ValueError(f"in {table.where}, column {errors[0]}{more}")
    return features, [f"Column {note}" for encoder in encoders for note in encoder.report(_NOTES)]


class _Encoder:
    """Encodes the blocks of one column, and counts its odd cells over all of them."""

    def __init__(self, column: ColumnEncoding, table: Table, ids: pl.Series) -> None:
        self.column, self.mark, self.ids = column, table.mark, ids
        self.date_format = table.date_format or column.date_format
        self.mean = np.array(column.mean)
        self.std = np.array([std or np.inf for std in column.std])  # what was constant in training stays zero
        self.found: dict[str, tuple[int, str]] = {}

    def fill(self, out: np.ndarray, block: pl.Series, nodes: np.ndarray) -> None:
        """Write the features of a block into ``out``, which holds zeros."""
        odd = self._categories(out, block) if self.column.kind == "category" else self._amounts(out, block)
        if self.column.flags_missing:
            out[:, -1] = odd.pop("missing", 0)
        for what, mask in odd.items():
            if mask.any():
                row = int(mask.argmax())
                example = f"{listing(block[row : row + 1].to_list())} for id {self.ids[int(nodes[row])]!r}"
                total, example = self.found.get(what, (0, example))
                self.found[what] = total + int(mask.sum()), example

    def report(self, messages: dict[str, str]) -> list[str]:
        """A sentence for each of these kinds of odd cell that was met."""
        return [
            f"{self.column.name!r} "
            + messages[what].format(cells=count(total, "cell"), example=example, width=len(self.mean))
            + "."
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

    def _amounts(self, out: np.ndarray, block: pl.Series) -> dict[str, np.ndarray]:
        values, odd = self._read(block)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = values - self.mean
            scores /= self.std
        if not -LIMIT <= scores.min(initial=0) <= scores.max(initial=0) <= LIMIT:  # also where any is NaN
            odd |= {
                "infinite": np.isinf(values).any(1),
                "missing": np.isnan(values).all(1),
                "clipped": (np.abs(scores) > LIMIT).any(1),
            }
            scores = np.nan_to_num(scores.clip(-LIMIT, LIMIT), copy=False)
        out[:, : len(self.mean)] = scores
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
