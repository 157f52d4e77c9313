"""A cell's peak memory, estimated without training it.

What autograd keeps for each node and each edge is read off two small forward passes, so a user's model is covered too.
"""

import json
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt import Dataset
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.inference.budget import row_bytes, whole_bytes
from dgl_gt.nn.attention import SparseAttention
from dgl_gt.nn.networks import Network
from zoo.runs.protocols import Protocol
from zoo.runs.training import Data, skeleton_of
from zoo.sweeps.peaks import resident_bytes
from zoo.sweeps.sizes import stand_in
from zoo.sweeps.study import Planned

_PROBE_NODES, _PROBE_DEGREES = 4096, (1, 3)
_BLOCK_ROWS = 2**14
# Fitted to measured peaks; docs/sweeps.md has the comparison.
_RUNTIME_BYTES = 150e6  # the compiler, kernels and optimiser, which a worker loads on top of what this process has
_SLACK = 1.15  # the peak of a step, as a multiple of what autograd keeps
_EDGE_BYTES, _PAIR_BYTES, _PARAMETER_BYTES = 100, 10, 24


class _Rates(NamedTuple):
    node: float
    edge: float


def _kept_bytes(model: nn.Module, width: int, degree: int) -> int:
    """What autograd keeps of a forward pass on a ring in which each node reads ``degree`` others."""
    source = torch.arange(_PROBE_NODES).repeat(degree)
    target = (source + torch.arange(1, degree + 1).repeat_interleave(_PROBE_NODES)) % _PROBE_NODES
    weights = {x.untyped_storage().data_ptr() for x in model.parameters()}
    kept = {}

    def keep(x: Tensor) -> Tensor:
        if x.layout == torch.strided and (storage := x.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage
        return x.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        model.train()(make_graph(source, target, _PROBE_NODES), torch.randn(_PROBE_NODES, width))
    return sum(storage.nbytes() for storage in kept.values())


def _rates(model: nn.Module, width: int) -> _Rates:
    (few, many), (low, high) = _PROBE_DEGREES, (_kept_bytes(model, width, degree) for degree in _PROBE_DEGREES)
    edge = max(0.0, (high - low) / (many - few) / _PROBE_NODES)
    return _Rates(max(0.0, low / _PROBE_NODES - few * edge), edge)


def _pairs(model: nn.Module, part: Dataset) -> int:
    """The size of the k-hop patterns that training keeps."""
    patterns = {
        (flow, layer.hops, layer.max_neighbors)
        for layer in model.modules()
        if isinstance(layer, SparseAttention)
        for flow in layer.flows[:1]  # the other is its transpose
    }
    structure = structure_of(part.graph)
    return sum(
        int(structure.neighborhood_sizes(flow, hops).sum()) if cap is None else cap * structure.num_nodes
        for flow, hops, cap in patterns
    )


class Estimator:
    """Estimates of ``peak_bytes`` for the runs of one data set."""

    def __init__(self, data: Data) -> None:
        self.data, self.skeleton = data, skeleton_of(data)
        self.base = resident_bytes() + _RUNTIME_BYTES
        self._rates: dict[str, _Rates] = {}

    def __call__(self, run: Planned, full_test: dict[str, Any]) -> int:
        """The peak of a run, given the size of its largest test graph. Training ends with a pass over that graph."""
        with torch.random.fork_rng(devices=[]):
            pipeline, part = stand_in(self.data, run.model, run.options, Protocol(self.skeleton, run.settings))
            model, width = pipeline.model, pipeline.preprocess.width
            key = json.dumps([run.model, width, {**run.options, "seed": 0}])
            if key not in self._rates:
                self._rates[key] = _rates(model, width)
        rates, (nodes, edges) = self._rates[key], (full_test["nodes"], full_test["edges"])
        step = _SLACK * (rates.node * part.graph.num_nodes() + rates.edge * part.graph.num_edges())
        if isinstance(model, Network):
            testing: float = whole_bytes(model, nodes) + row_bytes(model) * min(nodes, _BLOCK_ROWS)
            step += row_bytes(model) / 2 * part.graph.num_nodes()  # one layer's gradients and temporaries
        else:
            testing = (rates.node * nodes + rates.edge * edges) / 2
        if part.level == "graph":  # the largest of many batches is about twice the mean
            step *= min(1.0, 2 * run.settings.batch_size / len(part.labels))
        rows = len(self.skeleton.features) + part.graph.num_nodes() + nodes
        held = 4 * width * rows + _EDGE_BYTES * (part.graph.num_edges() + 2 * edges) + _PAIR_BYTES * _pairs(model, part)
        held += _PARAMETER_BYTES * sum(x.numel() for x in model.parameters())
        return int(self.base + held + max(step, testing))
