"""Finding a data set's files under the data root, and downloading those that are missing."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs

from dgl_gt._runtime.files import atomic_path
from dgl_gt_datasets.reading import DamagedFileError

_CONNECT_SECONDS, _READ_SECONDS = 4, 30
_PAUSES = (0.5, 2.0)  # seconds before the second and the third attempt

# Only files whose hash has been confirmed against the published one.
_SHA256 = {
    "heterophilous/minesweeper.npz": "e664c8dacf1e8ac466c2c09ed4b237bd2c5541f47a6eae9c6092cb87f16412b3",
    "heterophilous/squirrel_filtered.npz": "f06370ffb3116c5de8b7a600005400b2293c025e0ce2f6916d8201a825505ac7",
    "linkx/splits/arxiv-year-splits.npy": "a2d4c8b2ed621270642dcf4886c3f6e425da664b2d31c7a28fb11a6da763077a",
}


@dataclass(frozen=True)
class Remote:
    """A published file: its place below the data root, its address, and what to know if that fails."""

    path: str
    url: str
    advice: str = ""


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
            _download_with_retries(url, partial)
            check(partial)
            _check_hash(partial, _SHA256.get(remote.path))
    except (OSError, ValueError) as error:
        raise OSError(
            f"could not download {url}: {_diagnose(error)[0]}. Get {remote.url} another way and save it as {path}. "
            f"{remote.advice}".rstrip()
        ) from error
    return path


def _download_with_retries(url: str, path: Path) -> None:
    for pause in _PAUSES:
        try:
            return _download(url, path)
        except OSError as error:
            if not _diagnose(error)[1]:
                raise
        time.sleep(pause)
    return _download(url, path)


def _check_hash(path: Path, expected: str | None) -> None:
    import pooch

    if expected and (found := pooch.file_hash(str(path))) != expected:
        raise ValueError(f"the answer is not the published file: its SHA-256 is {found}, not {expected}")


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


def _diagnose(error: Exception) -> tuple[str, bool]:
    """The cause of a failure, and whether another attempt may help."""
    from requests import exceptions

    match error:
        case exceptions.ProxyError():
            return "the proxy cannot be reached, or refuses the request (check $https_proxy and $no_proxy)", True
        case exceptions.SSLError() if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return (
                "the server's certificate is not trusted (if your network inspects traffic, set $REQUESTS_CA_BUNDLE "
                "to its certificate file)"
            ), False
        case exceptions.SSLError():
            return "no secure connection (TLS) could be agreed with the server", True
        case exceptions.ConnectionError() if "NameResolutionError" in str(error):
            return "the server cannot be reached, because its name is not found (are you offline?)", True
        case exceptions.ConnectionError() | exceptions.Timeout():
            return "the server cannot be reached, or does not answer", True
        case exceptions.ChunkedEncodingError():
            return "the transfer broke off", True
        case exceptions.HTTPError(response=answer) if answer is not None:
            status, who = answer.status_code, "proxy" if answer.status_code == 407 else "server"
            return f"the {who} answers {status} {answer.reason}", status >= 500 or status in (408, 429)
        case DamagedFileError():
            return f"the answer is damaged ({error.cause})", False
    return str(error).rstrip("."), False
