"""Layers that act on each row alone."""

from typing import Any

from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt.ops import linear, rowwise
from dgl_gt.ops.operands import check_dropout


class Layer(nn.Module):
    """A module that can draw its parameters again."""

    def reset_parameters(self) -> None:
        """Initialise this module and all that it holds."""
        self._initialize()
        for child in self.children():
            _reset(child)

    def _initialize(self) -> None:
        """Draw the parameters that this module holds itself."""


def is_watched(module: nn.Module) -> bool:
    """Whether a hook sees this module's calls, so that no shortcut may skip or alter them."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _reset(module: nn.Module) -> None:
    if callable(reset := getattr(module, "reset_parameters", None)):
        reset()
    else:
        for child in module.children():
            _reset(child)


class Linear(nn.Linear):
    """``dropout(relu(x W^T + b)) + add`` in one pass."""

    def __init__(self, *sizes: Any, relu: bool = False, dropout: float = 0.0, **options: Any) -> None:
        super().__init__(*sizes, **options)
        check_dropout(dropout)
        self.relu, self.dropout = relu, dropout

    def forward(self, input: Tensor, add: Tensor | None = None) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return linear(input, self.weight, self.bias, add, relu=self.relu, dropout=dropout)


class LayerNorm(nn.LayerNorm):
    """``dropout(relu(layer_norm(x))) + add`` in one pass. Its weights start at ``gain``."""

    def __init__(self, width: int, gain: float = 1.0) -> None:
        self.gain = gain
        super().__init__(width)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.constant_(self.weight, self.gain)

    def forward(self, input: Tensor, relu: bool = False, dropout: float = 0.0, add: Tensor | None = None) -> Tensor:
        return rowwise(input, norm=(self.weight, self.bias), relu=relu, dropout=dropout, add=add)


class Rowwise(Layer):
    """``dropout(relu(layer_norm(x))) + add`` in one pass. There is a LayerNorm if its width ``norm`` is given."""

    def __init__(self, norm: int | None = None, relu: bool = False, dropout: float = 0.0, gain: float = 1.0) -> None:
        super().__init__()
        check_dropout(dropout)
        self.norm = None if norm is None else LayerNorm(norm, gain)
        self.relu, self.dropout = relu, dropout

    def forward(self, x: Tensor, add: Tensor | None = None) -> Tensor:
        step = rowwise if self.norm is None else self.norm
        return step(x, relu=self.relu, dropout=self.dropout if self.training else 0.0, add=add)


class FeedForward(Layer):
    """A transformer's two-layer perceptron with its residual: ``residual + dropout(W2 dropout(relu(W1 x)))``."""

    blockwise = True

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        check_counts(ffn_hidden=hidden)
        self.up, self.down = Linear(width, hidden, relu=True, dropout=dropout), Linear(hidden, width, dropout=dropout)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.down(self.up(x), residual)
