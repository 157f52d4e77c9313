"""What the code does with a config, as a few numbers: a seeded training of four epochs on a small graph.

A refactor leaves them alone. A change of the model, the preprocessing, the sampler or the trainer does not.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from dgl_gt import Dataset, dgl
from dgl_gt.data.dataset import Level
from zoo.runs.training import Data, skeleton_of, train

Rehearsal = list[float] | None
"""None where the model cannot be trained on the small graph, which agrees with nothing."""

SHORT = {"epochs": 4, "validate_every": 2, "seed": 0, "fraction": 0.9, "device": "cpu", "precision": "float32"}
_ROWS, _NEIGHBORS, _OUTPUTS = 32, 64, 4


def excerpt(data: Data) -> Dataset:
    """Some labelled rows from all over the data, encoded, and in one graph some of their neighbours."""
    if not isinstance(data, Dataset):
        data = data.encode(data.fit(torch.arange(min(1000, skeleton_of(data).graph.num_nodes()))))[0]
    labelled = data.labelled.nonzero()[:, 0]
    rows = labelled[:: max(1, len(labelled) // _ROWS)]
    if data.level == "node":
        sources, targets = data.graph.edges()
        near = sources[torch.isin(targets, rows)][:_NEIGHBORS], targets[torch.isin(sources, rows)][:_NEIGHBORS]
        rows = torch.cat([rows, *near])
    return data.take(rows)


def reference(level: Level) -> Dataset:
    """The data of the rehearsals in ``version_1.toml``. It must never change."""
    edges = torch.arange(30)
    graph = dgl.batch([dgl.graph((edges % 7, (edges**2 + k) % 11), num_nodes=12) for k in range(8)])
    if level == "node":
        graph = dgl.graph(graph.edges(), num_nodes=96)
    features, labels = torch.arange(96 * 3.0).reshape(96, 3).sin(), torch.arange(96 if level == "node" else 8) % 3
    return Dataset("reference", graph, features, labels, level, "multiclass", 3, "accuracy", directed=True)


def rehearse(data: Dataset, model: str, options: Mapping[str, Any]) -> Rehearsal:
    """The losses, the test score and a few outputs. ``options`` are all those of a run, with its settings."""
    split = "stratified" if options["split"] == "stratified" else "random"  # the excerpt has no published one
    try:
        run = train(data, model, **{**options, **SHORT, "split": split})
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            outputs = run.pipeline(data.graph, data.features).flatten()
    except Exception:
        return None
    means = [float(part.mean()) for part in outputs.tensor_split(_OUTPUTS)]
    return [*run.metrics["losses"], run.metrics["test"] or 0.0, *means]


def agree(first: Rehearsal, second: Rehearsal) -> bool:
    """Whether two rehearsals differ only as sums in another order do."""
    if first is None or second is None:
        return False
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-4, atol=1e-4)
