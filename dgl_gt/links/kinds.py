"""Which types of node may be linked."""

from typing import NamedTuple

import numpy as np

from dgl_gt.data.dataset import Dataset


class Kinds(NamedTuple):
    """Each node's type, int64 ``[N]``, and whether the graph has an edge from one type to another, ``[T, T]``."""

    types: np.ndarray
    linked: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Kinds":
        if data.node_types is None:
            return cls(np.zeros(data.graph.num_nodes(), np.int64), np.ones((1, 1), bool))
        types = np.ascontiguousarray(data.node_types.numpy())
        linked = np.zeros((types.max(initial=0) + 1,) * 2, bool)
        linked[tuple(types[end.numpy()] for end in data.graph.edges())] = True
        return cls(types, linked)

    def allow(self, pairs: np.ndarray) -> np.ndarray:
        """For each of the pairs ``[P, 2]``."""
        return self.linked[tuple(self.types[pairs].T)]
