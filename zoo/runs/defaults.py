"""Defaults. They depend on the data's shape and the protocol, never on the data's name."""

import math
from collections.abc import Mapping
from typing import Any

from dgl_gt import Dataset
from dgl_gt.graph.build import graph_sizes
from dgl_gt.tasks import task_of

_SMALL = 50_000  # nodes, up to which wide context features cost little memory
_SAMPLE, _SAMPLED_LINKS = 50_000, 30_000  # training nodes or links, where the whole graph is not cheap
# In the units of ``_work``: up to which the whole graph is cheap, and what all members of one kind may take.
_CHEAP, _ALL_MEMBERS = 100_000, 36_000
_MOST_MEMBERS = 5
_MOLECULE, _MOLECULAR_WORK = 100, 24_000_000  # nodes a graph; nodes times epochs, which take a few minutes


def _work(data: Dataset) -> float:
    """What a layer's step costs on the whole graph, in nodes. An edge costs a twentieth of one."""
    return 2000 + (data.graph.num_nodes() + data.graph.num_edges() / 20) * (1 + data.directed)


def is_cheap(data: Dataset) -> bool:
    """Whether the default model trains on the whole graph within a few minutes of a laptop."""
    return _work(data) <= _CHEAP


def _is_transductive(data: Dataset, given: Mapping[str, Any]) -> bool:
    return given.get("protocol", "full") == "full" and task_of(data).one_graph


def _is_molecular(data: Dataset, given: Mapping[str, Any]) -> bool:
    """Whether it is a set of small graphs with edge features, and the protocol leaves the choice to us."""
    if given.get("protocol", "full") != "full" or data.level != "graph" or data.edge_features is None:
        return False
    sizes = graph_sizes(data.graph).double()
    return bool(sizes.mean() <= _MOLECULE and sizes.max() <= 20 * _MOLECULE)


def _molecular_options(data: Dataset) -> dict[str, Any]:
    """A larger set gets larger batches and fewer epochs."""
    epochs = min(max(_MOLECULAR_WORK // max(1, data.graph.num_nodes()), 5), 25 if len(data) < 5000 else 50)
    options = {"context": False, "readout": "sum", "dropout": 0.0, "optimizer": "muon", "lr": 5e-3, "tolerance": 0.02}
    return options | {"epochs": epochs, "batch_size": 32 if len(data) < 5000 else 64 if len(data) < 20_000 else 128}


def _trains_on_whole_graph(data: Dataset, given: Mapping[str, Any]) -> bool:
    if "train_graph" in given:
        return given["train_graph"] == "whole"
    return is_cheap(data) and given.get("fraction") is None and given.get("num_nodes") is None


def default_model(data: Dataset, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The model of a run that names none, and its options."""
    if _is_molecular(data, given):
        work = _molecular_options(data)["epochs"] * max(1, data.graph.num_nodes())
        members = min(max(_MOLECULAR_WORK // (3 * work), 1), _MOST_MEMBERS)
        return "gps", {"num_layers": 4, "members": members, "blend": True}
    if not _is_transductive(data, given):
        return "sgt-rpearl", {}
    whole = _trains_on_whole_graph(data, given)
    options: dict[str, Any] = {} if whole else {"train_graph": "neighbors", "num_layers": 1, "order": 0, "dropout": 0.3}
    if data.level == "link":
        return "sgt-hybrid", {"num_layers": 2} | options
    if whole:
        options["members"] = min(max(int(_ALL_MEMBERS / _work(data)), 1), _MOST_MEMBERS)
    else:
        options["members"] = 3 if data.graph.num_nodes() <= 10 * _SAMPLE else 1
    projected = (default_options(data, given) | dict(given))["input_width"]
    return "sgt-hybrid", options | ({"blend": True} if projected else {"members": 1})


def _default_split(data: Dataset, full: bool) -> str:
    """The data's own split, except that the paper splits its benchmarks at random."""
    if data.splits and (full or not data.benchmark):
        return "official"
    if data.dated:
        return "time"
    is_own = full and not data.benchmark and data.level != "link"
    return "stratified" if is_own else "random"  # a user's labels may be few, and classes rare


def _components(data: Dataset, when_small: int) -> int:
    return when_small if data.graph.num_nodes() <= _SMALL else 16 if data.directed else 32


def _transductive_options(data: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    """For the nodes or links of one graph under the protocol ``full``."""
    cheap, whole, hidden = is_cheap(data), _trains_on_whole_graph(data, given), given.get("hidden")
    width = max(64, hidden if isinstance(hidden, int) else 0)
    projected = given.get("context", True) or given.get("known_labels", True)
    options = {
        "known_labels": given.get("input_width") != 0,
        "input_width": width if projected else 0,
        "train_graph": "whole" if whole else "sample",
        "context_feature_hops": 2,
        "context_components": _components(data, 64),
        "epochs": 300,
        "lr": 0.01,
        "dropout": 0.2,
        "optimizer": "muon",
        "average_weights": True,
        "validate_every": 5 if cheap else 20,
        "patience": None if "epochs" in given else 30 if cheap else 40,
        "tolerance": 0.02,  # the loss is steadier than a score, and keeps probabilities calibrated
    }
    size = _SAMPLE
    if data.level == "link":  # a share p of the nodes has p^2 of the links among them
        options |= {"known_labels": False, "train_graph": "whole" if whole else "neighbors", "sampler": "uniform"}
        options |= {"input_width": width, "context_components": 16}
        size = math.ceil(data.graph.num_nodes() * (_SAMPLED_LINKS / max(1, int(data.labelled.sum()))) ** 0.5)
    if not (whole or "fraction" in given or "num_nodes" in given):
        options["num_nodes"] = size
    return options


def encoding_options(data: Dataset, context: bool) -> dict[str, Any]:
    """Without features a weak encoding is all that tells pooled graphs apart, and training can settle on a constant."""
    return {"pe_gain": 1.0} if data.level == "graph" and data.featureless and not context else {}


def default_options(data: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings, and the options that every model is offered, where they differ from ``Settings``' own."""
    full = given.get("protocol", "full") == "full"
    options: dict[str, Any] = {
        **task_of(data).defaults,
        "direction": "both" if data.directed else "undirected",
        "split": _default_split(data, full),
        "context": full,
        "context_feature_hops": 2 if data.directed else 3,  # with direction, each hop doubles the paths
        "context_components": _components(data, 128),
        "sampler": "auto" if full else "uniform",
        "seed": 0,
        **(_molecular_options(data) if _is_molecular(data, given) else {}),
    }
    if isinstance(epochs := given.get("epochs", options["epochs"]), int):
        options["validate_every"] = max(1, math.ceil(epochs / 10)) if full and not _is_molecular(data, given) else 1
    return options | (_transductive_options(data, given) if _is_transductive(data, given) else {})
