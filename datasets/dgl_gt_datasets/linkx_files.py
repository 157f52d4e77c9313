"""The addresses of the LINKX collection, and its pickled splits."""

import pickle
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from dgl_gt import Split
from dgl_gt_datasets.arrays import checked_split
from dgl_gt_datasets.downloads import Remote, fetch, locate
from dgl_gt_datasets.reading import reading

CITATION = "Lim et al. 2021, Large scale learning on non-homophilous graphs: New benchmarks and strong simple methods"

_ON_DRIVE = {
    "snap_patents.mat": "1ldh23TSY1PwXia6dU0MYcpyEgX-w3Hia",
    "pokec.mat": "1dNs5E7BrWJbgcHeQ_zuy5Ozp2tRCWG0y",
    "splits/snap-patents-splits.npy": "12xbBRqd8mtG_XkNLH8dRRNZJvVM4Pw-N",
    "splits/pokec-splits.npy": "1ZhpAiyTNc0cE_hhgyiqxnkKREHK7MK-_",
}
_SPLIT_STEMS = {
    **{name: name for name in ("arxiv-year", "snap-patents", "pokec", "genius", "texas", "cornell", "wisconsin")},
    "penn94": "fb100-Penn94",
    "twitch-de": "twitch-e-DE",
}


def remote(path: str) -> Remote:
    """A file of the collection, by its path below ``linkx/``."""
    if path in _ON_DRIVE:
        return Remote(f"linkx/{path}", f"https://drive.usercontent.google.com/download?confirm=t&id={_ON_DRIVE[path]}")
    return Remote(f"linkx/{path}", f"https://github.com/CUAI/Non-Homophily-Large-Scale/raw/master/data/{quote(path)}")


def published_splits(name: str, root: Path, nodes: int, *, download: bool) -> list[Split]:
    """The set's splits, if it has any. They are downloaded only along with the set, so local data needs no network."""
    if name not in _SPLIT_STEMS:
        return []
    file = remote(f"splits/{_SPLIT_STEMS[name]}-splits.npy")
    if download:
        try:
            fetch(root, file, lambda path: read_splits(path, nodes))
        except OSError as error:
            warnings.warn(f"{name} is loaded without its published splits: {error}", stacklevel=2)
    path = locate(root, file)
    return read_splits(path, nodes) if path.exists() else []


class _Recorded:
    """Stands in for a pickled array or dtype, and only records it. NumPy itself can crash on a damaged state."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _SplitUnpickler(pickle._Unpickler):  # the C unpickler fills as much memory as a damaged memo index asks for
    """Builds lists, dicts and numbers, and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> type[_Recorded]:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, but a split file may hold only arrays")
        return _Recorded


def _items(value: Any) -> Any:
    """The elements of a list, or of a recorded flat array."""
    if not isinstance(value, _Recorded):
        return value
    _version, _shape, dtype, _order, content = value.state
    if isinstance(content, list):
        return content
    return np.frombuffer(content, np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1]))


def read_splits(path: Path, nodes: int) -> list[Split]:
    """Read a ``.npy`` file that holds a pickled list of ``{train, valid, test}``."""
    with reading(path), path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        try:
            splits = _items(_SplitUnpickler(file).load())
        except MemoryError:
            raise ValueError("it announces more data than fits in memory") from None
        return [checked_split([_items(split[part]) for part in ("train", "valid", "test")], nodes) for split in splits]
