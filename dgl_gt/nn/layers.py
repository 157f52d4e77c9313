"""Layers that act on each row alone."""

from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt.ops import linear, rowwise
from dgl_gt.ops.operands import check_dropout


class Linear(nn.Linear):
    """``x W^T + b + add``."""

    def forward(self, input: Tensor, add: Tensor | None = None) -> Tensor:
        return linear(input, self.weight, self.bias, add)


class Rowwise(nn.Module):
    """``dropout(relu(layer_norm(x))) + add`` in one pass. There is a LayerNorm if its width ``norm`` is given."""

    def __init__(self, norm: int | None = None, relu: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        check_dropout(dropout)
        self.norm = None if norm is None else nn.LayerNorm(norm)
        self.relu, self.dropout = relu, dropout

    def forward(self, x: Tensor, add: Tensor | None = None) -> Tensor:
        norm = None if self.norm is None else (self.norm.weight, self.norm.bias)
        return rowwise(x, norm=norm, relu=self.relu, dropout=self.dropout if self.training else 0.0, add=add)


class FeedForward(nn.Module):
    """A transformer's two-layer perceptron with its residual: ``residual + dropout(W2 dropout(relu(W1 x)))``."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        check_counts(ffn_hidden=hidden)
        self.up, self.down = Linear(width, hidden), Linear(hidden, width)
        self.activate, self.merge = Rowwise(relu=True, dropout=dropout), Rowwise(dropout=dropout)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.merge(self.down(self.activate(self.up(x))), residual)
