"""From the rows of an edge table to stored edges, in an order that does not depend on that of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgl_gt.graph.merge import codes_of, merge_edges
from dgl_gt_datasets.arrays import is_mirrored

_SECONDS, _THIRDS = 0.05, 0.005  # of the rows may be a pair's second or later, and its third or later, by accident
_BOTH_WAYS = 0.9  # of the rows have a mirror image, in a table that lists each edge in both directions


@dataclass(frozen=True)
class Edges:
    """Edges and what each carries, if anything.

    Attributes:
        rows: its row in its table, or ``~row`` for the reverse of that row.
        contents: a hash of its cells.
    """

    source: np.ndarray
    target: np.ndarray
    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    rows: np.ndarray | None = None
    contents: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, places: np.ndarray) -> "Edges":
        return Edges(**{name: values[places] for name, values in vars(self).items() if values is not None})

    @property
    def codes(self) -> np.ndarray:
        return codes_of([(self.source, self.target)])

    def with_reverses(self, places: np.ndarray) -> "Edges":
        """These edges, and then the reverses of those that are marked and are no loops."""
        back = self[places & (self.source != self.target)]
        back = replace(back, source=back.target, target=back.source, rows=None if back.rows is None else ~back.rows)
        return Edges(**{name: np.concatenate([x, vars(back)[name]]) for name, x in vars(self).items() if x is not None})


def repeats_count(edges: Edges) -> bool:
    """Whether rows repeat as events do: not just a few, and not all equally often, as in a file joined to itself."""
    (codes := edges.codes).sort()
    repeats = np.flatnonzero(codes[1:] == codes[:-1])
    seconds, thirds = len(repeats), int((np.diff(repeats) == 1).sum())
    if not (seconds > max(1, _SECONDS * len(codes)) or thirds > max(1, _THIRDS * len(codes))):
        return False
    return bool(np.ptp(np.diff(np.flatnonzero(np.diff(codes, prepend=-1, append=-1)))))


def _ordered(edges: Edges, keys: Sequence[np.ndarray]) -> np.ndarray:
    """The order by source, target and then ``keys``, which only the repeated pairs need."""
    order = (codes := edges.codes).argsort()
    same = np.diff(codes[order]) == 0
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same)) if len(order) else order
    order[tied] = order[tied][np.lexsort([key[order[tied]] for key in (*keys[::-1], codes)])]
    return order


def merged(listed: Edges, mutual: np.ndarray) -> tuple[Edges, int]:
    """Each pair once, with its largest weight, and the ``mutual`` rows both ways; and how many rows were repeats."""
    plain = Edges(*merge_edges(listed.source, listed.target, listed.weights))
    repeats, edges = len(listed) - len(plain), listed.with_reverses(mutual) if mutual.any() else listed
    if edges.rows is None:
        return plain if edges is listed else Edges(*merge_edges(edges.source, edges.target, edges.weights)), repeats
    edges = edges[_ordered(edges, [*([] if edges.weights is None else [-edges.weights]), edges.rows < 0])]
    return edges[np.diff(edges.codes, prepend=-1) != 0], repeats


def kept_apart(listed: Edges, mutual: np.ndarray, counted: bool) -> tuple[Edges, bool]:
    """An edge for each row, and for the ``mutual`` rows a reverse; and whether the result is symmetric.

    A table that lists its edges both ways, with the same cells, gets only the reverses that it lacks.
    """

    def keys(edges: Edges) -> list[np.ndarray]:
        assert edges.contents is not None
        return [*([] if edges.times is None else [np.nan_to_num(edges.times, nan=-np.inf)]), edges.contents]

    if not (mutual.any() or is_mirrored(listed.source, listed.target, None)):
        return listed[_ordered(listed, keys(listed))], False
    both = listed.with_reverses(np.ones(len(listed), bool))
    is_added = np.arange(len(both)) >= len(listed)
    wanted = np.concatenate([mutual, mutual[listed.source != listed.target]])
    order = _ordered(both, [*keys(both), is_added])
    both, is_added, wanted = both[order], is_added[order], wanted[order]
    is_first = np.ones(len(both), bool)
    is_first[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in (both.codes, *keys(both))])
    groups, starts = is_first.cumsum() - 1, np.flatnonzero(is_first)
    added = np.bincount(groups[is_added], minlength=len(starts))
    own, is_pair = np.bincount(groups) - added, (both.source != both.target)[starts]
    symmetric = bool(((own == added) if counted else (own > 0) & (added > 0))[is_pair].all())
    wanted |= symmetric
    if symmetric or np.minimum(own, added).sum() >= _BOTH_WAYS * added.sum():
        wanted &= np.arange(len(both)) - starts[groups] < np.maximum(own, added)[groups]
    return both[~is_added | wanted], symmetric or bool(mutual.all())
