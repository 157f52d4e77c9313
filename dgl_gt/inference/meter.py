"""How much of a prediction is done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import nn

from dgl_gt.nn import Network
from dgl_gt.nn.stack import calls_of

_CELLS_A_FEATURE = 3  # a block of attention or of a feed-forward network takes as long as so many cells a feature


class Meter:
    """Counts work in *cells*, the numbers that a step writes, and reports the share that is done."""

    def __init__(self, report: Callable[[float], None] | None = None) -> None:
        self._report, self._total, self._done, self._end = report, 0, 0, 0
        self._cells_a_row = 0

    def plan(self, cells: int) -> None:
        """All stages are planned before the first begins."""
        self._total += cells

    def advance(self, cells: int) -> None:
        self._done = min(self._done + cells, self._end)
        if self._report is not None and self._total:
            self._report(min(1.0, self._done / self._total))

    @contextmanager
    def stage(self, cells: int) -> Iterator[None]:
        """A step of so many cells, which are all done when it ends."""
        self._end = self._done + cells
        yield
        self.advance(cells)

    @contextmanager
    def network(self, network: nn.Module, rows: int) -> Iterator[None]:
        """The stage of a forward pass, in which ``on_rows`` counts."""
        self._cells_a_row = _cells_a_row(network)
        with self.stage(cells_of(network, rows)):
            yield

    def on_rows(self, count: int) -> None:
        """For ``infer``."""
        self.advance(count * self._cells_a_row)


def _cells_a_row(network: nn.Module) -> int:
    return _CELLS_A_FEATURE * (network.hidden if isinstance(network, Network) else 64)


def cells_of(network: nn.Module, rows: int) -> int:
    """The work of a forward pass: its blockwise modules, and one more for all else."""
    passes = 1 + sum(getattr(module, "blockwise", False) for module in calls_of(network))
    return rows * passes * _cells_a_row(network)
