"""Reading the file formats of the benchmarks, with errors that name the file."""

import contextlib
import gzip
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np


class DamagedFileError(ValueError):
    """A file cannot be parsed, or contradicts the set's other files."""

    def __init__(self, file: Path, cause: str) -> None:
        super().__init__(file, cause)
        self.file, self.cause = file, cause

    def __str__(self) -> str:
        return f"cannot read {self.file}: {self.cause}. Repair the file, or replace it with a fresh copy."


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Turn a failure to parse or accept ``file`` into a ``ValueError`` that names it."""
    try:
        yield
    except (MemoryError, PermissionError, ImportError):
        raise
    except Exception as error:  # zlib, zipfile, pickle and SciPy each fail on damaged bytes with many types
        raise DamagedFileError(file, str(error).rstrip(".") or type(error).__name__) from error


def check_zip(path: Path) -> None:
    """Refuse a zip file that is cut short or fails a checksum."""
    with reading(path), zipfile.ZipFile(path) as archive:
        if (member := archive.testzip()) is not None:
            raise ValueError(f"its member {member} fails its checksum")


def parse_numbers(text: bytes, dtype: type[np.number], columns: int | None = None) -> np.ndarray:
    """Comma-separated numbers with no header, ``[rows, columns]``. An empty field of floats is NaN."""
    import pyarrow
    import pyarrow.csv

    if not text or text.isspace():
        return np.empty((0, columns or 1), dtype=dtype)
    width = columns or next(re.finditer(rb"[^\r\n]+", text))[0].count(b",") + 1
    names = [str(column) for column in range(width)]
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),  # one thread knows an error's row number
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pyarrow.from_numpy_dtype(dtype)),
            null_values=[""] if np.issubdtype(dtype, np.floating) else [],
        ),
    )
    batches = table.to_batches()
    return np.concatenate([batch.to_tensor(null_to_nan=any(c.null_count for c in batch.columns)) for batch in batches])


class Bundle:
    """The files of one data set, in a folder or in a zip file. A zip file is read in place and never unpacked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[str, str] | None = None
        if not path.is_dir():
            with reading(path), zipfile.ZipFile(path) as archive:
                members = [(PurePosixPath(member).parts, member) for member in archive.namelist()]
            # A member answers to its name both with and without the archive's top folder.
            self._members = {"/".join(parts[skip:]): member for skip in (1, 0) for parts, member in members}

    def __contains__(self, name: str) -> bool:
        return (self.path / name).is_file() if self._members is None else name in self._members

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[bytes]:
        """Yield a member's bytes, unpacked if its name ends in ``.gz``. Errors inside the block name the member."""
        if name not in self:
            raise FileNotFoundError(f"{self.path} lacks the file {name}. Add it, or get a fresh copy of the set.")
        with reading(self.path / name):
            if self._members is None:
                content = (self.path / name).read_bytes()
            else:
                with zipfile.ZipFile(self.path) as archive:
                    content = archive.read(self._members[name])
            yield gzip.decompress(content) if name.endswith(".gz") else content


def require_keys(present: Sequence[str], wanted: Sequence[str]) -> None:
    """Refuse a file that lacks one of the named arrays."""
    if missing := [key for key in wanted if key not in present]:
        raise ValueError(f"it lacks {', '.join(map(repr, missing))}")


def read_mat(path: Path, keys: Sequence[str] | None = None) -> dict[str, Any]:
    """The named variables of a MATLAB file, or all. Call it inside :func:`reading`."""
    import scipy.io

    with path.open("rb") as file:
        variables = scipy.io.loadmat(file, variable_names=keys)
    require_keys(list(variables), keys or ())
    return variables
