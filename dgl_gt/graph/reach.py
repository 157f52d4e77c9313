"""What a few nodes read within some hops."""

import torch
from torch import Tensor

from dgl_gt.graph.build import ranges
from dgl_gt.graph.structure import Structure

_MOST_SHARE = 0.05  # of the pairs, beyond which a pass over all of them is as fast


class Reach:
    """The nodes around some ascending ``nodes``, by hops in either direction. None stands for all nodes.

    A matrix *at* ``hops`` has a row for each of ``within(hops)``.
    """

    def __init__(self, structure: Structure, nodes: Tensor | None = None) -> None:
        self.structure = structure
        self._levels = [None if nodes is None or len(nodes) == structure.num_nodes else nodes]

    def within(self, hops: int) -> Tensor | None:
        """The ascending nodes within so many hops, or None once they are a large part of the graph."""
        while len(self._levels) <= hops:
            self._levels.append(None if (last := self._levels[-1]) is None else self._grown(last))
        return self._levels[hops]

    def count(self, hops: int = 0) -> int:
        """The rows of a matrix at so many hops."""
        return self.structure.num_nodes if (nodes := self.within(hops)) is None else len(nodes)

    def places(self, hops: int | None, inner: int = 0) -> Tensor | None:
        """Where the rows at ``inner`` hops lie in a matrix at ``hops``, or in a whole one. None if they are all."""
        nodes, among = self.within(inner), None if hops is None else self.within(hops)
        if nodes is None or hops == inner:
            return None
        return nodes if among is None else torch.searchsorted(among, nodes)

    def cut(self, x: Tensor, hops: int | None, inner: int = 0) -> Tensor:
        """A matrix at ``inner`` hops, from one at ``hops`` or a whole one."""
        return x if (places := self.places(hops, inner)) is None else x.index_select(0, places.to(x.device))

    def _grown(self, nodes: Tensor) -> Tensor | None:
        if len(nodes) > _MOST_SHARE * self.structure.num_nodes:
            return None
        found = [nodes]
        for pattern in (self.structure.adjacency("in"), self.structure.adjacency("out")):
            starts = pattern.indptr[nodes]
            if (sizes := pattern.indptr[nodes + 1] - starts).sum() > _MOST_SHARE * pattern.num_pairs:
                return None
            found.append(pattern.indices[ranges(starts, sizes)].long())
        reached = torch.zeros(self.structure.num_nodes, dtype=torch.bool)
        return reached.index_fill_(0, torch.cat(found), True).nonzero()[:, 0]
