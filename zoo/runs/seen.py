"""Which rows a run saw, kept in its checkpoint so that ``evaluate`` can leave them out. It holds no label.

The keys of the training and validation parts go into a Bloom filter of two bytes a row. It never misses one of them,
and takes fewer than one other row in a thousand for one. The test part is kept exactly, as a bit for each row.
"""

import base64
import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgl_gt import Dataset, Split
from dgl_gt.data.keys import edge_keys
from dgl_gt.graph.hashing import hash_keys
from dgl_gt.tasks import task_of

_HASHES, _BITS_A_ROW = 8, 16
_LEAST_BITS, _MOST_BITS = 2**18, 2**28  # the latter still fits in a safetensors header
_EDGES = 128
_SHARED_EDGES = 0.15  # another graph on the same ids shares about as many as its density


def _pack(bits: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes())).decode()


def _unpack(text: str) -> np.ndarray:
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)).view(bool)


def _slots(keys: np.ndarray, size: int) -> Iterator[np.ndarray]:
    for draw in range(_HASHES):
        yield hash_keys(keys, 0, range(draw, draw + 1))[:, 0] % np.uint64(size)


def _digest(keys: np.ndarray) -> str:
    return hashlib.sha256(keys.tobytes()).hexdigest()[:32]


@dataclass(frozen=True)
class Seen:
    """A run's rows, as plain JSON.

    Attributes:
        rows: a hash of all the rows' keys, in order.
        used: the Bloom filter of the training and validation parts.
        test: which of the rows were the test part.
        edges: the keys of a few edges, by which the graph is known again.
    """

    rows: str
    used: str
    test: str
    edges: list[int]

    @classmethod
    def of(cls, data: Dataset, split: Split) -> "Seen":
        keys = task_of(data).row_keys()
        seen = keys[torch.cat([split.train, split.val]).numpy()]
        used = np.zeros(np.clip(_BITS_A_ROW * len(seen), _LEAST_BITS, _MOST_BITS), bool)
        for slots in _slots(seen, len(used)):
            used[slots] = True
        test = np.zeros(len(keys), bool)
        test[split.test.numpy()] = True
        edges = edge_keys(data.graph, step=1 + data.graph.num_edges() // _EDGES)
        return cls(_digest(keys), _pack(used), _pack(test), edges.tolist())

    def shares_edges_with(self, data: Dataset) -> bool:
        """Whether the data has enough of the run's edges to be the same graph."""
        return bool(self.edges) and np.isin(self.edges, edge_keys(data.graph)).mean() >= _SHARED_EDGES

    def test_rows(self, data: Dataset) -> Tensor | None:
        """The run's test part, or None unless the data has exactly the run's rows."""
        same = _digest(task_of(data).row_keys()) == self.rows
        return torch.from_numpy(np.flatnonzero(_unpack(self.test))) if same else None

    def unseen(self, data: Dataset) -> Tensor:
        """Boolean ``[n]``: the rows that were in neither the training nor the validation part."""
        used = _unpack(self.used)
        return torch.from_numpy(~np.all([used[slots] for slots in _slots(task_of(data).row_keys(), len(used))], 0))
