"""A run's peak memory, estimated without training it.

What autograd keeps for each node and each edge is read off two small forward passes, so a user's model is covered too.
"""

from dataclasses import replace

import psutil
import torch
from torch import Tensor, nn

from dgl_gt.features.inputs import optional
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.graph.edges import flows_of
from dgl_gt.inference.budget import row_bytes, whole_bytes
from dgl_gt.nn.networks import Network
from dgl_gt.tasks import task_of
from zoo.models import registry
from zoo.models.builders import BUILT_IN
from zoo.runs.preparation import prepare
from zoo.runs.protocols import Protocol
from zoo.sweeps.plan.grid import Grid
from zoo.sweeps.plan.rehearsal import excerpt
from zoo.sweeps.plan.runs import Planned

_PROBE_NODES = 4096


def _kept_bytes(model: nn.Module, width: int, degree: int) -> float:
    """What autograd keeps for each node of a ring in which it reads ``degree`` others."""
    source = torch.arange(_PROBE_NODES).repeat(degree)
    target = (source + torch.arange(1, degree + 1).repeat_interleave(_PROBE_NODES)) % _PROBE_NODES
    weights, kept = {x.untyped_storage().data_ptr() for x in model.parameters()}, {}

    def keep(x: Tensor) -> Tensor:
        if x.layout == torch.strided and (storage := x.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage
        return x.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        edges = torch.randn(len(source), count) if (count := getattr(model, "edge_feats", 0)) else None
        model.train()(make_graph(source, target, _PROBE_NODES), torch.randn(_PROBE_NODES, width), *optional(edges))
    return sum(storage.nbytes() for storage in kept.values()) / _PROBE_NODES


def estimated_peaks(grid: Grid, name: str) -> dict[str, int]:
    """By key, the ``peak_bytes`` of one model's runs."""
    runs, small = [run for run in grid.runs if run.name == name], excerpt(grid.data)
    options, settings = runs[0].options, replace(runs[0].settings, split="random", fraction=1.0)
    with torch.random.fork_rng(devices=[]):
        model = prepare(small, runs[0].model, options, Protocol(small, settings)).run.pipeline.model
        width = registry.config(model)["in_feats"]
        one, three = (_kept_bytes(model, width, degree) for degree in (1, 3))
    per_edge = max(0.0, (three - one) / 2)
    per_node, peaks = max(0.0, one - per_edge), {}
    for run in runs:
        cell = grid.cells(run)[-1]
        step = per_node * cell["train_nodes"] + per_edge * cell["train_edges"]
        testing = (per_node * cell["test_nodes"] + per_edge * cell["test_edges"]) / 2
        if isinstance(model, Network):  # it is tested in blocks, and one layer's gradients are alive in a step
            step, testing = step + row_bytes(model) / 2 * cell["train_nodes"], whole_bytes(model, cell["test_nodes"])
        if not task_of(small).one_graph:  # the largest of many batches is about twice the mean
            step *= min(1.0, 2 * settings.batch_size / max(1, cell["train_labelled"]))
        features = 4 * width * (grid.data.skeleton.graph.num_nodes() + cell["train_nodes"] + cell["test_nodes"])
        held = psutil.Process().memory_info().rss + features + _pattern_bytes(grid, run)
        peaks[run.key] = int(held + max(step, testing))
    return peaks


def _pattern_bytes(grid: Grid, run: Planned) -> int:
    """The exact k-hop pattern of the training graph, and its transpose."""
    if run.model not in BUILT_IN or run.options.get("hops", 1) == 1 or run.options["max_neighbors"]:
        return 0
    structure = structure_of(Protocol(grid.data.skeleton, run.settings).trained().graph)
    flow = flows_of(run.options["direction"])[0]
    return 8 * int(structure.neighborhood_sizes(flow, run.options["hops"]).sum())
