"""Hashes of what a run depends on beside its settings: the data and the code."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import torch

import dgl_gt
import dgl_gt_datasets
import zoo
from dgl_gt.data.source import Source
from dgl_gt.graph.build import graph_sizes
from zoo.models import registry
from zoo.models.builders import BUILT_IN
from zoo.sweeps.plan.user_code import UserCode

REVISION = 0
"""Raise it with a change of results that a rehearsal cannot show, such as one on large graphs only."""


def data_fingerprint(data: Source, with_splits: bool) -> str:
    """A hash of everything in the data that a score can depend on. Names of files and of the set are not in it."""
    base, graph = data.skeleton, data.skeleton.graph
    fields = {f"node {name}": x for name, x in graph.ndata.items()}
    fields |= {f"edge {name}": x for name, x in graph.edata.items()}
    optional = ("edge_features", "node_types", "node_times", "edge_times")
    fields |= {name: x for name in optional if (x := getattr(base, name)) is not None}
    features = base.features.coalesce() if base.features.is_sparse else base.features
    stored = [features.indices(), features.values()] if features.is_sparse else [features]
    described = base.level, base.task, base.metric, base.num_classes, base.directed, sorted(fields)
    digest = hashlib.sha256(repr(described).encode())
    parts = [part for split in (base.splits if with_splits else ()) for part in (split.train, split.val, split.test)]
    parts += [fields[name] for name in sorted(fields)]
    for x in (*graph.edges(), graph_sizes(graph), *stored, base.labels, *parts):
        digest.update(repr((x.dtype, x.shape)).encode())
        if x.numel():
            digest.update(x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    for text in data.feature_texts():
        digest.update(text.encode())
    return digest.hexdigest()[:32]


@functools.cache
def _library() -> str:
    folders = [Path(package.__path__[0]) for package in (dgl_gt, dgl_gt_datasets, zoo)]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:32]


def code_fingerprints(model: str) -> dict[str, Any]:
    """Those of a user's model and of this library. A run of another ``library`` is used only after a rehearsal."""
    code = None if model in BUILT_IN else UserCode(registry.builder(model)).fingerprint
    return {"code": code, "library": _library(), "revision": REVISION}
