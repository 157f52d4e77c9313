# mypy: allow-untyped-defs
"""Finding the dense blocks of a pattern: tiles of up to 16 rows that read nearly the same columns.

Within two hops, all neighbours of a hub read each other. Rows are sorted by hashes that alike rows tend to share
(MinHash: Broder, 1997), and neighbours in that order join a tile while they bring few new columns.
"""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_gt._runtime.jit import kernel, split_evenly, thread_count
from dgl_gt.graph.pattern import Pattern

ROWS = 16
_LEAST_PAIRS, _LEAST_COLUMNS = 2**18, 48  # of a pattern, and of a row
_COLUMN_COST, _TILE_COST = 7, 256  # in pairs of the sparse kernels
_FOUND = WeakIdKeyDictionary()  # by a pattern's ``indices``, which the values never hold


class Tiles(NamedTuple):
    """A pattern as tiles, and the rows that are in none.

    Attributes:
        rows: ``[tiles, 16]``, padded with -1.
        spans: ``[tiles, 2]``, where each one's ``columns`` start and stop.
        masks: for each of those, a bit for each row that reads it.
        rest: the pattern with the tiles' rows left empty; None for dense attention, which has no other rows.
    """

    rows: np.ndarray
    spans: np.ndarray
    columns: np.ndarray
    masks: np.ndarray
    rest: Pattern | None = None

    def by_thread(self, threads: int) -> tuple[np.ndarray, ...]:
        """The tiles of each thread, and the tiles' arrays."""
        costs = np.concatenate([[0], (self.spans[:, 1] - self.spans[:, 0] + _TILE_COST // _COLUMN_COST).cumsum()])
        return split_evenly(costs, threads), *self[:4]


@kernel("void(i8[::1], i4[::1], i8[::1], i8[::1])")
def _sign(indptr, indices, rows, out):
    for place in numba.prange(len(rows)):
        row, first, second = rows[place], np.uint32(2**32 - 1), np.uint32(2**32 - 1)
        for pair in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint32(indices[pair] + 1)
            first = min(first, np.uint32(column * np.uint32(0x9E3779B1)))
            second = min(second, np.uint32(column * np.uint32(0x85EBCA6B)))
        out[place] = np.int64(first) << 31 | np.int64(second) >> 1


@kernel("void(i8[::1], i4[::1], i8[::1], i8[::1], i8[::1], i8[:, ::1], i4[:, ::1], i8[:, ::1], i4[::1], u2[::1])")
def _join(indptr, indices, order, bounds, room, seen, rows, spans, columns, masks):
    """A tile that starts at a place of ``order`` goes to that place of ``rows`` and ``spans``, if it saves work.

    Each thread writes its columns from its ``room`` on. ``seen`` has each column's last place there.
    """
    for part in numba.prange(len(bounds) - 1):
        places = seen[part]
        start, first = room[part], bounds[part]
        while first < bounds[part + 1]:
            stop, count, pairs, repeats = start, 0, 0, False
            while count < ROWS and first + count < bounds[part + 1]:
                low, high = np.uint64(indptr[order[first + count]]), np.uint64(indptr[order[first + count] + 1])
                new, bit = 0, np.uint16(1 << count)
                for pair in range(low, high):
                    new += places[np.uint32(indices[pair])] < start
                if count and 2 * new > high - low:
                    break
                for pair in range(low, high):
                    column = np.uint32(indices[pair])
                    place = places[column]
                    if place < start:
                        places[column], columns[np.uint64(stop)], masks[np.uint64(stop)] = stop, column, bit
                        stop += 1
                    else:
                        repeats |= masks[np.uint64(place)] >= bit
                        masks[np.uint64(place)] |= bit
                count, pairs = count + 1, pairs + np.int64(high - low)
            if pairs > _COLUMN_COST * (stop - start) + _TILE_COST and not repeats:
                for lane in range(count):
                    rows[first, lane] = order[first + lane]
                spans[first, 0], spans[first, 1], start = start, stop, stop
            else:
                for dropped in range(start, stop):
                    places[columns[dropped]] = -1
            first += count


def _find(indptr: np.ndarray, indices: np.ndarray, num_columns: int) -> Tiles | None:
    sizes = np.diff(indptr)
    long = np.flatnonzero(sizes >= _LEAST_COLUMNS)
    if 2 * sizes[long].sum() < len(indices):
        return None
    _sign(indptr, indices, long, signs := np.empty_like(long))
    order = long[np.lexsort((-sizes[long], signs))]
    bounds = split_evenly(pairs := np.concatenate([[0], sizes[order].cumsum()]), thread_count())
    room = pairs[bounds] // _COLUMN_COST + np.arange(len(bounds)) * (min(num_columns, ROWS * sizes.max()) + 1)
    rows, spans = np.full((len(order), ROWS), -1, np.int32), np.zeros((len(order), 2), np.int64)
    columns, masks = np.empty(room[-1], np.int32), np.empty(room[-1], np.uint16)
    _join(indptr, indices, order, bounds, room, np.full((thread_count(), num_columns), -1), rows, spans, columns, masks)
    rows, spans = rows[kept := rows[:, 0] >= 0], spans[kept]
    sizes[rows[rows >= 0]] = 0
    if 4 * sizes.sum() > 3 * len(indices):
        return None
    starts, others = np.concatenate([[0], sizes.cumsum()]), indices[np.repeat(sizes > 0, np.diff(indptr))]
    return Tiles(rows, spans, columns, masks, Pattern(torch.from_numpy(starts), torch.from_numpy(others), num_columns))


def tiles_of(indptr: Tensor, indices: Tensor, num_columns: int) -> Tiles | None:
    """The tiles of a pattern, if they hold enough of its pairs. They are found once.

    A block of rows has none: it is used only once, and holds too few of the rows that are alike.
    """
    if len(indices) < _LEAST_PAIRS or len(indptr) - 1 != num_columns:
        return None
    if indices not in _FOUND or _FOUND[indices][0] is not indptr:
        _FOUND[indices] = indptr, _find(indptr.numpy(), indices.numpy(), num_columns)
    return _FOUND[indices][1]
