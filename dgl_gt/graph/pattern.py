"""The sparse matrix that ops run on."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_gt.graph.build import offsets_of

ALL = slice(None)


@dataclass(eq=False)
class Pattern:
    """Which columns each row reads, in CSR form. It may be rectangular: a block of rows against all columns.

    Attributes:
        indptr: int64 ``[rows + 1]``.
        indices: int32 ``[pairs]``.
        weights: float32 ``[pairs]``, read by propagation.
        kinds: uint8 ``[pairs]``, read by attention.
        symmetric: the pattern is known to be its own transpose.
    """

    indptr: Tensor
    indices: Tensor
    num_cols: int
    weights: Tensor | None = None
    kinds: Tensor | None = None
    symmetric: bool = False
    num_kinds: int = field(default=0, init=False)
    _transposed: "Pattern | None" = field(default=None, init=False, repr=False)
    _origin: "weakref.ref[Pattern] | None" = field(default=None, init=False, repr=False)
    _copies: "dict[torch.device, Pattern]" = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.kinds is not None and len(self.kinds):
            self.num_kinds = int(self.kinds.max()) + 1

    @classmethod
    def from_edges(
        cls, source: Tensor, target: Tensor, num_nodes: int, weights: Tensor | None = None, symmetric: bool = False
    ) -> "Pattern":
        """Row ``target`` reads column ``source``. Repeated edges merge, keeping their largest weight."""
        if num_nodes >= 2**31:
            raise ValueError(f"a graph may have at most {2**31 - 1:,} nodes, got {num_nodes:,}.")
        codes = (target.numpy().astype(np.int64) << 32) | source.numpy()
        if weights is None:
            codes.sort()
        else:
            order = codes.argsort()
            codes = codes[order]
        first = np.ones(len(codes), bool)
        np.not_equal(codes[1:], codes[:-1], out=first[1:])
        if weights is not None:
            weights = torch.from_numpy(np.maximum.reduceat(weights.numpy()[order], first.nonzero()[0]))
        codes = codes[first]
        indptr = np.searchsorted(codes, np.arange(num_nodes + 1) << 32)
        indices = torch.from_numpy(codes.astype(np.int32))  # the low half
        return cls(torch.from_numpy(indptr), indices, num_nodes, weights, symmetric=symmetric)

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_pairs(self) -> int:
        return len(self.indices)

    @property
    def degrees(self) -> Tensor:
        """The number of pairs in each row."""
        return self.indptr.diff()

    def edges(self) -> tuple[Tensor, Tensor]:
        """The column and the row of each pair, int64: ``source, target``."""
        return self.indices.long(), torch.repeat_interleave(self.degrees, output_size=self.num_pairs)

    @property
    def transposed(self) -> "Pattern":
        """The same pairs grouped by column. Computed once."""
        if self.symmetric:
            return self
        if self._origin is not None and (origin := self._origin()) is not None:
            return origin
        if self._transposed is None:
            with torch.inference_mode(False):  # what inference derives must also serve training
                self._transposed = _transpose(self)
            self._transposed._origin = weakref.ref(self)  # weak, so that dropping a graph frees both at once
        return self._transposed

    def to(self, device: torch.device) -> "Pattern":
        """This pattern on a device. The copy is made once."""
        if device == self.indptr.device:
            return self
        if device not in self._copies:
            with torch.inference_mode(False):
                moved = {name: getattr(self, name).to(device) for name in ("indptr", *self._pair_fields())}
            self._copies[device] = replace(self, **moved)
        return self._copies[device]

    def rows(self, rows: slice) -> "Pattern":
        """A block of consecutive rows, sharing this pattern's memory."""
        start, stop, _ = rows.indices(self.num_rows)
        if stop - start == self.num_rows:
            return self
        first, last = int(self.indptr[start]), int(self.indptr[stop])
        cut = {name: getattr(self, name)[first:last] for name in self._pair_fields()}
        return replace(self, indptr=self.indptr[start : stop + 1] - first, symmetric=False, **cut)

    def diagonal_blocks(self, blocks: Sequence[slice]) -> "Pattern":
        """Join these blocks of a block-diagonal pattern, in the order given: the pattern of a shuffled batch."""
        parts = [self.rows(block) for block in blocks]
        indptr = offsets_of(torch.cat([part.degrees for part in parts]))
        joined: dict[str, Any] = {
            name: torch.cat([getattr(part, name) for part in parts]) for name in self._pair_fields()
        }
        row = 0
        for block, columns in zip(blocks, joined["indices"].split([part.num_pairs for part in parts]), strict=True):
            columns += row - block.start
            row += block.stop - block.start
        return replace(self, indptr=indptr, num_cols=row, **joined)

    def _pair_fields(self) -> list[str]:
        return [name for name in ("indices", "weights", "kinds") if getattr(self, name) is not None]


def _transpose(pattern: Pattern) -> Pattern:
    from scipy.sparse import csr_matrix

    host = pattern.to(torch.device("cpu"))
    carried = host._pair_fields()[1:]
    values = np.arange(host.num_pairs) if carried else np.zeros(host.num_pairs, bool)
    matrix = csr_matrix((values, host.indices.numpy(), host.indptr.numpy()), (host.num_rows, host.num_cols)).tocsc()
    moved = {name: getattr(host, name)[torch.from_numpy(matrix.data)] for name in carried}
    indptr, indices = torch.from_numpy(matrix.indptr).long(), torch.from_numpy(matrix.indices).int()
    return replace(host, indptr=indptr, indices=indices, num_cols=host.num_rows, **moved).to(pattern.indptr.device)
