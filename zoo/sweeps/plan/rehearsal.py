"""What the code does with a config, as a few numbers: a seeded training of four epochs on a small graph.

A refactor leaves them alone. A change of the model, the preprocessing, the sampler or the trainer does not.
"""

import functools
import json
from collections.abc import Mapping
from typing import Any

import torch

from dgl_gt import Dataset, dgl
from dgl_gt.data.dataset import Level
from dgl_gt.data.source import Source
from zoo.runs.training import train

_SHORT = {"epochs": 4, "validate_every": 2, "seed": 0, "fraction": 0.9, "device": "cpu", "precision": "float32"}
_CAPS = {"context_components": 4}  # beyond the excerpt's rank, rounding errors would choose the components
_ROWS, _NEIGHBORS, _OUTPUTS = 32, 64, 4


def flat_options(identity: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings and options, as ``zoo.train`` takes them."""
    settings = identity["settings"]
    own = {name: value for name, value in identity["options"].items() if (name, value) != ("seed", settings["seed"])}
    return settings | {f"model.{name}" if name in settings else name: value for name, value in own.items()}


def excerpt(source: Source) -> Dataset:
    """Some labelled rows from all over the data, encoded, and in one graph some of their neighbours."""
    data = source.encode(source.fit(torch.arange(min(1000, source.skeleton.graph.num_nodes()))))[0]
    labelled = data.labelled.nonzero()[:, 0]
    rows = labelled[:: max(1, len(labelled) // _ROWS)]
    if data.level == "link":  # with the other links of their ends
        sources, targets = data.graph.edges()
        return data.keep_nodes(
            torch.cat([targets[rows], sources[torch.isin(targets, targets[rows])][: 4 * _NEIGHBORS]])
        )
    if data.level == "node":
        sources, targets = data.graph.edges()
        near = sources[torch.isin(targets, rows)][:_NEIGHBORS], targets[torch.isin(sources, rows)][:_NEIGHBORS]
        rows = torch.cat([rows, *near])
    return data.take(rows)


def _reference(like: Dataset) -> Dataset:
    """The data of the rehearsals in ``version_1.toml``. It must never change."""
    edges, rows = torch.arange(30), 8 if like.level == "graph" else 96
    graph = dgl.batch([dgl.graph((edges % 7, (edges**2 + k) % 11), num_nodes=12) for k in range(8)])
    if like.level != "graph":
        graph = dgl.graph(graph.edges(), num_nodes=96)
    features, labels = torch.arange(96 * 3.0).reshape(96, 3).sin(), torch.arange(rows) % 3
    level: Level = "graph" if like.level == "graph" else "node"
    data = Dataset("reference", graph, features, labels, level, "multiclass", 3, "accuracy", directed=True)
    return data.for_links() if like.level == "link" else data


def rehearse(model: str, options: Mapping[str, Any], on_reference: bool, source: Source) -> dict[str, Any]:
    """Under ``rehearsal``: the losses, the test score and means of the outputs, or none if the model fails."""
    split = "stratified" if options["split"] == "stratified" else "random"  # the excerpt has no published one
    capped = {name: min(options[name], most) for name, most in _CAPS.items() if name in options}
    short = json.dumps({**options, **_SHORT, **capped, "split": split})
    return {"rehearsal": _numbers(model, short, on_reference, source)}  # type: ignore[arg-type]


@functools.cache
def _numbers(model: str, options: str, on_reference: bool, source: Source) -> list[float]:
    try:
        data = _reference(source.skeleton) if on_reference else excerpt(source)
        run = train(data, model, **json.loads(options))
        with torch.no_grad():
            torch.manual_seed(0)
            outputs = run.pipeline(data.graph, data.features, data.edge_features, edge_times=data.edge_times).flatten()
    except Exception:  # a user's model may need the real graph
        return []
    means = [float(part.mean()) for part in outputs.tensor_split(_OUTPUTS)]
    return [*run.metrics["losses"], run.metrics["test"] or 0.0, *means]
