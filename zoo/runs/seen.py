"""Which rows a run saw, kept in its checkpoint so that ``evaluate`` can leave them out. It holds no label.

The keys of the training and validation parts go into a Bloom filter of two bytes a row. It never misses one of them,
and takes fewer than one other row in a thousand for one. While the rows are the run's, a bit a row gives each part.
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
_LEAST_BITS, _MOST_BITS = 2**18, 2**27  # two of the latter still fit in a safetensors header
_EDGES = 128
_SHARED_EDGES = 0.15  # another graph on the same ids shares about as many as its density


def _pack(bits: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes())).decode()


def _unpack(text: str) -> np.ndarray:
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)).view(bool)


def _slots(keys: np.ndarray, size: int) -> Iterator[np.ndarray]:
    for draw in range(_HASHES):
        yield hash_keys(keys, 0, range(draw, draw + 1))[:, 0] % np.uint64(size)


def _bloom(keys: np.ndarray) -> str:
    bits = np.zeros(np.clip(_BITS_A_ROW * len(keys), _LEAST_BITS, _MOST_BITS), bool)
    for slots in _slots(keys, len(bits)):
        bits[slots] = True
    return _pack(bits)


def _in_bloom(packed: str, data: Dataset) -> Tensor:
    bits = _unpack(packed)
    return torch.from_numpy(np.all([bits[slots] for slots in _slots(task_of(data).row_keys(), len(bits))], 0))


def _digest(keys: np.ndarray) -> str:
    return hashlib.sha256(keys.tobytes()).hexdigest()[:32]


@dataclass(frozen=True)
class Seen:
    """A run's rows, as plain JSON.

    Attributes:
        rows: a hash of all the rows' keys, in order.
        used: the Bloom filter of the training and validation parts.
        held: that of the validation and test parts.
        parts: which of the rows were in each part of the split.
        edges: the keys of a few edges, by which the graph is known again.
    """

    rows: str
    used: str
    held: str
    parts: dict[str, str]
    edges: list[int]

    @classmethod
    def of(cls, data: Dataset, split: Split) -> "Seen":
        keys = task_of(data).row_keys()
        used, held = (_bloom(keys[torch.cat([split.val, rows]).numpy()]) for rows in (split.train, split.test))
        parts = {name: _pack(np.bincount(rows, minlength=len(keys)) > 0) for name, rows in vars(split).items()}
        edges = edge_keys(data.graph, step=1 + data.graph.num_edges() // _EDGES)
        return cls(_digest(keys), used, held, parts, edges.tolist())

    def shares_edges_with(self, data: Dataset) -> bool:
        """Whether the data has enough of the run's edges to be the same graph."""
        return bool(self.edges and np.isin(self.edges, edge_keys(data.graph)).mean() >= _SHARED_EDGES)

    def split(self, data: Dataset) -> Split | None:
        """The run's split, or None unless the data has exactly the run's rows."""
        if _digest(task_of(data).row_keys()) != self.rows:
            return None
        return Split(**{name: torch.from_numpy(_unpack(bits)) for name, bits in self.parts.items()})

    def unseen(self, data: Dataset) -> Tensor:
        """Boolean ``[n]``: the rows that were in neither the training nor the validation part."""
        return ~_in_bloom(self.used, data)

    def training_rows(self, data: Dataset) -> Tensor:
        """The rows of the training part. Of changed rows it may miss a few, but it has none of the other parts."""
        split = self.split(data)
        return (~self.unseen(data) & ~_in_bloom(self.held, data)).nonzero()[:, 0] if split is None else split.train
