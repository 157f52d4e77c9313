"""The addresses of the LINKX collection, and its pickled splits."""

import contextlib
import functools
import pickle
from collections.abc import Sequence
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
_GONE = (
    "Several of LINKX's files on Google Drive are reported gone, pokec among them. If this one is, take it from an "
    "earlier download or ask at https://github.com/CUAI/Non-Homophily-Large-Scale/issues."
)
_SPLIT_STEMS = {
    **{name: name for name in ("arxiv-year", "snap-patents", "pokec", "genius", "texas", "cornell", "wisconsin")},
    "penn94": "fb100-Penn94",
    "twitch-de": "twitch-e-DE",
}


def remote(path: str) -> Remote:
    """A file of the collection, by its path below ``linkx/``."""
    if path in _ON_DRIVE:
        address = f"https://drive.usercontent.google.com/download?confirm=t&id={_ON_DRIVE[path]}"
        return Remote(f"linkx/{path}", address, _GONE)
    return Remote(f"linkx/{path}", f"https://github.com/CUAI/Non-Homophily-Large-Scale/raw/master/data/{quote(path)}")


def published_splits(name: str, root: Path, nodes: int, *, download: bool) -> Sequence[Split]:
    """The set's splits, if it has any. An absent file is sought now only with ``download``, along with the set."""
    if name not in _SPLIT_STEMS:
        return ()
    splits = _RemoteSplits(name, root.absolute(), remote(f"splits/{_SPLIT_STEMS[name]}-splits.npy"), nodes)
    if download or locate(root, splits.file).exists():
        with contextlib.suppress(ConnectionError):  # it is raised again if the splits are ever used
            return tuple(splits)
    return splits


class _RemoteSplits(Sequence[Split]):
    """Published splits that are downloaded on first use. They are true without that, since they exist."""

    def __init__(self, name: str, root: Path, file: Remote, nodes: int) -> None:
        self.name, self.root, self.file, self.nodes = name, root, file, nodes

    @functools.cached_property
    def _splits(self) -> list[Split]:
        try:
            path = fetch(self.root, self.file, lambda partial: read_splits(partial, self.nodes))
        except OSError as error:
            raise ConnectionError(
                f"{error} Without that file {self.name} has no published split. To go on without "
                "one, name another split, such as --split stratified."
            ) from error
        return read_splits(path, self.nodes)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._splits)

    def __getitem__(self, index: Any) -> Any:
        return self._splits[index]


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
