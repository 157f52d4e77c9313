"""Finding a data set's files under the data root, and downloading those that are missing."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs

from dgl_gt._runtime.files import atomic_path
from dgl_gt_datasets.reading import DamagedFileError

_CONNECT_SECONDS, _READ_SECONDS = 4, 30


@dataclass(frozen=True)
class Remote:
    """A published file: its place below the data root, and its address."""

    path: str
    url: str


def cache_root() -> Path:
    """The user's cache folder for data."""
    return platformdirs.user_cache_path("dgl-gt") / "data"


def data_root(root: str | os.PathLike[str] | None = None) -> Path:
    """``root``, else ``$DGL_GT_DATA``, else the user's cache folder."""
    folder = Path(root or os.environ.get("DGL_GT_DATA") or cache_root()).expanduser()
    if folder.is_file():
        raise NotADirectoryError(f"the data root {folder} is a file. Pass the folder that holds tu/, ogb/ or linkx/.")
    return folder


def locate(root: Path, remote: Remote) -> Path:
    """Where the file is or will be: under ``root``, or in the cache folder if a read-only root lacks it."""
    path = root / remote.path
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    return path if path.exists() or os.access(nearest, os.W_OK) else cache_root() / remote.path


def fetch(root: Path, remote: Remote, check: Callable[[Path], object]) -> Path:
    """The file's path, after downloading it if needed. A download is kept only if ``check`` can read it."""
    path = locate(root, remote)
    if path.exists():
        return path
    mirror = os.environ.get("DGL_GT_MIRROR")
    url = f"{mirror.rstrip('/')}/{quote(remote.path)}" if mirror else remote.url
    try:
        with atomic_path(path) as partial:
            _download(url, partial)
            check(partial)
    except (OSError, ValueError) as error:
        raise OSError(
            f"could not download {url}: {_cause(error)}. Get {remote.url} another way and save it as {path}."
        ) from error
    return path


def _download(url: str, path: Path) -> None:
    import pooch

    with contextlib.ExitStack() as responses:  # pooch leaves the connection of a failed request open
        download = pooch.HTTPDownloader(
            progressbar=sys.stderr.isatty(),
            chunk_size=1 << 18,
            timeout=(_CONNECT_SECONDS, _READ_SECONDS),
            hooks={"response": lambda response, **_: responses.enter_context(response)},
        )
        download(url, str(path), None)
    with path.open("rb") as file:
        start = file.read(512).lstrip()
    if not start:
        raise ValueError("the answer is empty")
    if start.startswith(b"<"):
        raise ValueError("the answer is an HTML page, not the file")


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached, or does not answer"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    if isinstance(error, DamagedFileError):
        return f"the answer is damaged ({error.cause})"
    return str(error).rstrip(".")
