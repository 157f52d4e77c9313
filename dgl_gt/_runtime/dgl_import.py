"""The one place that imports DGL, whose last release predates current torch."""

import contextlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path

import torch


@contextlib.contextmanager
def without_version_check() -> Iterator[None]:
    """Hide ``outdated`` while importing ``ogb``, which otherwise starts a thread that queries PyPI."""
    loaded = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["outdated"]
        if loaded is not None:
            sys.modules["outdated"] = loaded


def _graphbolt_cannot_load() -> bool:
    """DGL 2 imports GraphBolt, whose library exists only for the torch versions of its day."""
    spec = importlib.util.find_spec("dgl")
    if spec is None or spec.origin is None:
        return False
    folder = Path(spec.origin).parent / "graphbolt"
    return folder.is_dir() and not any(folder.glob(f"*graphbolt_pytorch_{torch.__version__.split('+')[0]}.*"))


if "dgl" not in sys.modules:
    os.environ.setdefault("DGLBACKEND", "pytorch")  # else DGL prints a notice and writes ~/.dgl
    if _graphbolt_cannot_load():
        sys.modules["dgl.graphbolt"] = types.ModuleType("dgl.graphbolt")

with without_version_check():
    import dgl
    from dgl import DGLGraph

__all__ = ["DGLGraph", "dgl", "without_version_check"]
