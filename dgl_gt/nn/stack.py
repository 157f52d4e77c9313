"""Layers that run in turn, and again with the same weights."""

from collections.abc import Iterable, Iterator

from torch import nn

from dgl_gt._runtime.checks import check_counts


class Stack(nn.ModuleList):
    """Layers of which all but the first ``once`` run ``repeats`` times over. Each is stored once."""

    def __init__(self, layers: Iterable[nn.Module], repeats: int = 1, once: int = 0) -> None:
        super().__init__(layers)
        check_counts(repeats=repeats)
        if repeats > 1 and len(self) <= once:
            raise ValueError(f"repeats needs num_layers above {once}: the layer that reads the features runs once.")
        self.repeats, self.once = repeats, once

    def in_turn(self) -> list[nn.Module]:
        """The layers as they are called."""
        layers = list(self)
        return layers[: self.once] + layers[self.once :] * self.repeats


def calls_of(module: nn.Module) -> Iterator[nn.Module]:
    """Like ``modules()``, but one that is repeated, or held in several places, comes each time."""
    yield module
    for child in module.in_turn() if isinstance(module, Stack) else module._modules.values():
        if child is not None:
            yield from calls_of(child)
