"""The one place that imports DGL, whose last release predates current torch and Python 3.13."""

import contextlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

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


def _graphbolt_cannot_load(origin: str | None) -> bool:
    """DGL 2 imports GraphBolt, whose library exists only for the torch versions of its day."""
    folder = Path(origin or "").parent / "graphbolt"
    return folder.is_dir() and not any(folder.glob(f"*graphbolt_pytorch_{torch.__version__.split('+')[0]}.*"))


_spec = importlib.util.find_spec("dgl")
HAS_DGL = _spec is not None and _spec.origin is not None  # a folder named dgl is not the library

if TYPE_CHECKING or HAS_DGL:
    if _spec is not None and "dgl" not in sys.modules:
        os.environ.setdefault("DGLBACKEND", "pytorch")  # else DGL prints a notice and writes ~/.dgl
        if _graphbolt_cannot_load(_spec.origin):
            sys.modules["dgl.graphbolt"] = types.ModuleType("dgl.graphbolt")
    with without_version_check():
        import dgl
        from dgl import DGLGraph
else:
    from dgl_gt._runtime import without_dgl as dgl
    from dgl_gt._runtime.without_dgl import DGLGraph

__all__ = ["HAS_DGL", "DGLGraph", "dgl", "without_version_check"]
