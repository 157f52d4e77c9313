"""The sparse matrix that ops run on."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_gt.graph.build import check_weights, checked_ids, offsets_of, ranges
from dgl_gt.graph.edges import StoredEdges
from dgl_gt.graph.merge import codes_of, merge_codes, seconds_of
from dgl_gt.memory import set_aside

ALL = slice(None)


@dataclass(eq=False)
class Pattern:
    """Which columns each row reads, in CSR form. It may be rectangular: a block of rows against all columns.

    Attributes:
        indptr: int64 ``[rows + 1]``.
        indices: int32 ``[pairs]``.
        weights: float32 ``[pairs]``, read by propagation.
        kinds: uint8 ``[pairs]``, read by attention.
        slots: int32 ``[pairs]``: the row of an op's edge features and bias that each pair reads.
        shared_slots: so many first rows are constants, which many pairs may read. Any other row has one pair at most.
    """

    indptr: Tensor
    indices: Tensor
    num_cols: int
    weights: Tensor | None = None
    kinds: Tensor | None = None
    slots: Tensor | None = None
    shared_slots: int = 0
    _stored: StoredEdges | None = field(default=None, repr=False)
    num_kinds: int = field(default=0, init=False)
    num_slots: int = field(default=0, init=False)
    _numbered: "Pattern | None" = field(default=None, init=False, repr=False)
    _symmetric: bool = field(default=False, init=False, repr=False)
    _valid: bool = field(default=False, init=False, repr=False)
    _transposed: "Pattern | None" = field(default=None, init=False, repr=False)
    _origin: "weakref.ref[Pattern] | None" = field(default=None, init=False, repr=False)
    _copies: "dict[torch.device, Pattern]" = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self._arrays, self._stamp = self._state()

    @classmethod
    def from_edges(cls, source: Tensor, target: Tensor, num_nodes: int, weights: Tensor | None = None) -> "Pattern":
        """Row ``target`` reads column ``source``. Repeated edges merge, keeping their largest weight."""
        source, target = checked_ids(source, num_nodes), checked_ids(target, num_nodes)
        if source.ndim != 1 or source.shape != target.shape or (weights is not None and weights.shape != source.shape):
            raise ValueError("sources, targets and weights must be flat tensors of one length.")
        if weights is not None:
            check_weights(weights := weights.detach().float().cpu())
        return cls.of_pairs([(target, source)], num_nodes, weights).with_edges(StoredEdges(source, target, "in"))

    @classmethod
    def of_pairs(
        cls, parts: Sequence[tuple[Tensor, Tensor]], num_nodes: int, weights: Tensor | None, loops: bool = True
    ) -> "Pattern":
        """From parts of rows and columns that are known to be valid. Without ``loops`` it has no diagonal."""
        codes = codes_of([(rows.numpy(), columns.numpy()) for rows, columns in parts])
        codes, largest = merge_codes(codes, None if weights is None else weights.numpy(), loops)
        indptr = torch.searchsorted(torch.from_numpy(codes), torch.arange(num_nodes + 1) << 32)
        weights = None if largest is None else torch.from_numpy(largest)
        return cls(set_aside(indptr), set_aside(torch.from_numpy(seconds_of(codes))), num_nodes, weights)

    def with_edges(self, stored: StoredEdges | None) -> "Pattern":
        """Let this pattern know the edges that it was derived from."""
        self._stored = stored
        return self

    def known_symmetric(self, symmetric: bool = True) -> "Pattern":
        """Let this pattern, whose maker knows it to be its own transpose, serve as that."""
        self._symmetric = symmetric
        return self

    def check(self) -> None:
        """Refuse what would send a kernel out of bounds. After an edit, forget all that was derived before it."""
        if self._state()[1] != self._stamp:
            for other in (self._transposed, None if self._origin is None else self._origin()):
                if other is not None:
                    other._transposed = other._origin = None
            self._valid, self._symmetric, self._transposed, self._origin, self._copies = False, False, None, None, {}
            self._numbered = None
            self.indptr, self.indices = self.indptr.detach(), self.indices.detach()  # kernels cache by these objects
            self._arrays, self._stamp = self._state()
        if not self._valid:
            _check_arrays(self)
            self.num_kinds, self.num_slots = (
                int(x.max()) + 1 if x is not None and len(x) else 0 for x in (self.kinds, self.slots)
            )
            self._valid = True

    def _state(self) -> tuple[list[Tensor], list[object]]:
        """The arrays, which are kept so that no other takes their ids, and what changes when one is edited."""
        arrays = [x for x in (self.indptr, self.indices, self.weights, self.kinds, self.slots) if x is not None]
        return arrays, [self.num_cols, *((id(x), x.is_inference() or x._version) for x in arrays)]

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

    def edge_ids(self) -> Tensor:
        """The stored edge that each pair came from, the first of repeats, or -1 where it came from none: int64."""
        if self._stored is None:
            return torch.full_like(self.indices, -1, dtype=torch.int64)
        host = self.to(torch.device("cpu"))
        return self._stored.find(*host.edges(), host.kinds).to(self.indices.device)

    @property
    def numbered(self) -> "Pattern":
        """This pattern if it has slots, or else one in which each pair's slot is its place. Computed once."""
        self.check()
        if self.slots is not None:
            return self
        if self._numbered is None:
            with torch.inference_mode(False):
                places = torch.arange(self.num_pairs, dtype=torch.int32, device=self.indices.device)
            self._numbered = replace(self, slots=places)
        return self._numbered

    @property
    def known_transpose(self) -> "Pattern | None":
        """``transposed``, if that costs nothing."""
        self.check()
        return self if self._symmetric else (self._origin and self._origin()) or self._transposed

    @property
    def transposed(self) -> "Pattern":
        """The same pairs grouped by column. Computed once."""
        if (known := self.known_transpose) is None:
            with torch.inference_mode(False):  # what inference derives must also serve training
                known = self._transposed = _transpose(self)
            known._origin = weakref.ref(self)  # weak, so that dropping a graph frees both at once
        return known

    def to(self, device: torch.device) -> "Pattern":
        """This pattern on a device, checked. The copy is made once."""
        self.check()
        if device == self.indptr.device:
            return self
        if device not in self._copies:
            with torch.inference_mode(False):
                moved = {name: getattr(self, name).to(device) for name in ("indptr", *self._pair_fields())}
            copy = self._copies[device] = replace(self, **moved)
            copy._valid, copy.num_kinds, copy.num_slots = True, self.num_kinds, self.num_slots
        return self._copies[device]

    def rows(self, rows: slice) -> "Pattern":
        """A block of consecutive rows, sharing this pattern's memory."""
        start, stop, _ = rows.indices(self.num_rows)
        if stop - start == self.num_rows:
            return self
        first, last = int(self.indptr[start]), int(self.indptr[stop])
        cut = {name: getattr(self, name)[first:last] for name in self._pair_fields()}
        stored = self._stored and self._stored.shifted(start)
        return replace(self, indptr=self.indptr[start : stop + 1] - first, _stored=stored, **cut)

    def take(self, rows: Tensor) -> "Pattern":
        """A copy of these rows, in the order given."""
        starts = self.indptr[rows]
        pairs = ranges(starts, degrees := self.indptr[rows + 1] - starts)
        cut: dict[str, Any] = {name: getattr(self, name)[pairs] for name in self._pair_fields()}
        return replace(self, indptr=offsets_of(degrees), _stored=None, **cut)

    def diagonal_blocks(self, blocks: Sequence[slice]) -> "Pattern":
        """Join these blocks of a block-diagonal pattern, in the order given: the pattern of a shuffled batch."""
        indptr = self.indptr.numpy()  # NumPy slices in a tenth of torch's time, and a batch may have hundreds
        spans = [slice(indptr[block.start], indptr[block.stop]) for block in blocks]
        arrays = {name: getattr(self, name).numpy() for name in self._pair_fields()}
        joined: dict[str, Any] = {name: np.concatenate([x[span] for span in spans]) for name, x in arrays.items()}
        starts, row, pair = [], 0, 0
        for block, span in zip(blocks, spans, strict=True):
            starts.append(indptr[block] + (pair - span.start))
            joined["indices"][pair : (pair := pair + span.stop - span.start)] += row - block.start
            row += block.stop - block.start
        joined = {
            name: torch.from_numpy(x) for name, x in {**joined, "indptr": np.concatenate([*starts, [pair]])}.items()
        }
        return replace(self, num_cols=row, **joined).known_symmetric(self._symmetric)

    def _pair_fields(self) -> list[str]:
        return [name for name in ("indices", "weights", "kinds", "slots") if getattr(self, name) is not None]


def _check_arrays(pattern: Pattern) -> None:
    indptr, indices = pattern.indptr, pattern.indices
    for name, dtype in (
        ("indptr", torch.int64),
        ("indices", torch.int32),
        ("weights", torch.float32),
        ("kinds", torch.uint8),
        ("slots", torch.int32),
    ):
        x = getattr(pattern, name)
        if x is not None and not (x.dtype == dtype and x.ndim == 1 and x.is_contiguous()):
            raise ValueError(f"a pattern's {name} must be flat, contiguous {dtype}, got {x.dtype} {list(x.shape)}.")
        if x is not None and name != "indptr" and len(x) != len(indices):
            raise ValueError(f"a pattern with {len(indices):,} pairs needs as many {name}, got {len(x):,}.")
    if not len(indptr) or indptr[0] != 0 or indptr[-1] != len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"a pattern's indptr must rise from 0 to its number of pairs, {len(indices):,}.")
    if pattern.slots is not None and len(indices) and (lowest := int(pattern.slots.min())) < 0:
        raise ValueError(f"a pattern's slots are row numbers and must not be negative, got {lowest}.")
    if len(indices) and not all(0 <= int(end) < pattern.num_cols for end in indices.aminmax()):
        bad = indices[(indices < 0) | (indices >= pattern.num_cols)]
        raise ValueError(
            f"{len(bad)} of a pattern's indices lie outside 0..{pattern.num_cols - 1}, such as {int(bad[0])}."
        )


def _transpose(pattern: Pattern) -> Pattern:
    from scipy.sparse import csr_matrix

    host = pattern.to(torch.device("cpu"))
    carried = host._pair_fields()[1:]
    values = np.arange(host.num_pairs) if carried else np.zeros(host.num_pairs, bool)
    matrix = csr_matrix((values, host.indices.numpy(), host.indptr.numpy()), (host.num_rows, host.num_cols)).tocsc()
    moved: dict[str, Any] = {name: getattr(host, name)[torch.from_numpy(matrix.data)] for name in carried}
    indptr, indices = map(set_aside, (torch.from_numpy(matrix.indptr).long(), torch.from_numpy(matrix.indices).int()))
    moved["_stored"] = host._stored and host._stored.swapped()
    return replace(host, indptr=indptr, indices=indices, num_cols=host.num_rows, **moved).to(pattern.indptr.device)
