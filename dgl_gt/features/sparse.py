"""Wide features that are mostly zero, such as word counts, kept sparse."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_gt.graph.build import offsets_of, ranges
from dgl_gt.graph.pattern import Pattern

_LEAST_WIDTH, _MOST_DENSITY = 100, 0.1
_CELLS_AT_ONCE = 2**24


class SparseRows(NamedTuple):
    """A matrix in CSR form, with int64 indices."""

    indptr: Tensor
    indices: Tensor
    values: Tensor

    def take(self, rows: Tensor) -> "SparseRows":
        """These rows, given on the host."""
        indptr = self.indptr.cpu()
        places = ranges(indptr[rows], sizes := indptr.diff()[rows])
        return SparseRows(offsets_of(sizes).to(self.indptr), self.indices[places], self.values[places])

    def to(self, device: torch.device) -> "SparseRows":
        return SparseRows(*(part.to(device) for part in self))

    def times(self, matrix: Tensor, dropout: float = 0.0) -> Tensor:
        """The product with a dense matrix. On the CPU, dropped entries cost nothing."""
        indptr, indices, values = self
        if dropout and values.is_cuda:  # counting those that are kept would wait for the device
            values = F.dropout(values, dropout)
        elif dropout:
            kept = (torch.rand_like(values) >= dropout).nonzero()[:, 0]
            indptr, indices, values = torch.searchsorted(kept, indptr), indices[kept], values[kept] / (1 - dropout)
        return F.embedding_bag(indices, matrix, indptr[:-1], mode="sum", per_sample_weights=values.to(matrix.dtype))

    def pattern(self) -> Pattern:
        """The matrix for ``propagate``, on the host."""
        width = int(self.indices.max()) + 1 if len(self.indices) else 0
        return Pattern(self.indptr.cpu(), self.indices.int().cpu(), width, self.values.detach().float().cpu())


def is_sparse(x: Tensor) -> bool:
    """Whether these features are better kept sparse."""
    if x.is_sparse:
        return True
    some = x[:: 1 + x.numel() // _CELLS_AT_ONCE]
    return x.shape[1] > _LEAST_WIDTH and int(some.count_nonzero()) < _MOST_DENSITY * some.numel()


class SparseColumns(nn.Module):
    """Splits features into sparse rows and a few dense columns: the mostly filled ones, then the principal components.

    Sparse columns are not centred, which would fill them, and are scaled so that their entries are about 1.
    """

    dense: Tensor
    scale: Tensor
    basis: Tensor

    def __init__(self, in_feats: int, num_dense: int, components: int) -> None:
        super().__init__()
        self.options = {"in_feats": in_feats, "num_dense": num_dense, "components": components}
        self.width = num_dense + components
        self.register_buffer("dense", torch.zeros(num_dense, dtype=torch.int64))
        self.register_buffer("scale", torch.ones(in_feats))
        self.register_buffer("basis", torch.zeros(in_feats, components))

    @classmethod
    def fitted(cls, x: Tensor, nodes: Tensor, components: int = 16) -> "SparseColumns":
        """Fit on these nodes' rows, with torch's global generator."""
        blocks = [nodes] if x.is_sparse else nodes.split(max(1, _CELLS_AT_ONCE // x.shape[1]))
        matrix = torch.cat([x.index_select(0, block).float().to_sparse() for block in blocks]).coalesce()
        columns, width = matrix.indices()[1], x.shape[1]
        counts, squares = columns.bincount(minlength=width), columns.bincount(matrix.values().double() ** 2, width)
        self = cls(width, len(dense := (2 * counts > len(nodes)).nonzero()[:, 0]), components)
        self.dense.copy_(dense)
        self.scale.copy_((counts / squares).sqrt().nan_to_num(0, 0).index_fill(0, dense, 0))  # 0 for unseen columns
        matrix.values().mul_(self.scale[columns])
        vectors = torch.svd_lowrank(matrix, q=min(components + 8, *matrix.shape), niter=4)[2][:, :components]
        self.basis[:, : vectors.shape[1]] = vectors
        return self

    def forward(self, x: Tensor) -> tuple[SparseRows, Tensor]:
        x = x.to(self.scale.device)
        rows, columns = x.coalesce().indices() if x.is_sparse else x.nonzero().T.contiguous()
        values = (x.coalesce().values() if x.is_sparse else x[rows, columns]).to(self.scale) * self.scale[columns]
        sparse = SparseRows(offsets_of(rows.bincount(minlength=len(x))), columns, values)
        return sparse, torch.cat([x.index_select(1, self.dense).to_dense().to(self.scale), sparse.times(self.basis)], 1)
