"""How long attention over a graph will take, so that a job of many hours is refused before it starts."""

import functools
import math
from collections.abc import Callable
from typing import cast

import torch
from torch import nn

from dgl_gt._runtime.devices import device_of
from dgl_gt._runtime.jit import clock
from dgl_gt.graph import khop, make_graph
from dgl_gt.graph.edges import Flow
from dgl_gt.graph.pattern import Pattern
from dgl_gt.graph.structure import Graph, Structure, structure_of
from dgl_gt.nn.attention import DenseAttention, SparseAttention
from dgl_gt.nn.stack import calls_of
from dgl_gt.ops import dense_attention, sparse_attention

_SLOWEST = 2e8  # pairs x width a second. A job that fits its limit at this rate is not timed
_SAMPLED_ROWS = 2048


def _seconds(call: Callable[[], torch.Tensor]) -> float:
    """The better of two calls. Reading a number waits for the device."""
    times = []
    for _ in range(2):
        start = clock()
        float(call()[0, 0, 0])
        times.append(clock() - start)
    return min(times)


@functools.cache
def _seconds_a_pair(dense: bool, heads: int, head_dim: int, device: torch.device, threads: int) -> float:
    """Of the attention op on this machine, from a small job."""
    more = 8 if device.type == "cuda" else 1
    count, degree, rows = 2**14 * more, 64, 2**8 * more
    rng = torch.Generator().manual_seed(0)
    q, k, v = torch.randn(3, count, heads, head_dim, generator=rng).to(device)
    if dense:
        graph = make_graph([], [], count)
        return _seconds(lambda: dense_attention(structure_of(graph), q[:rows], k, v, rows=slice(rows))) / (rows * count)
    columns = torch.randint(count, (count * degree,), generator=rng, dtype=torch.int32)
    pattern = Pattern(torch.arange(count + 1) * degree, columns, count)
    return _seconds(lambda: sparse_attention(pattern, q, k, v)) / pattern.num_pairs


def _search(structure: Structure, flow: Flow, hops: int) -> tuple[float, float]:
    """The pairs of a k-hop pattern and the seconds of one search for them, from rows all over the graph."""
    adjacency, count = structure.adjacency(flow), structure.num_nodes
    rows = torch.randint(count, (_SAMPLED_ROWS,), generator=torch.Generator().manual_seed(0))
    start, sizes = clock(), khop.sizes_of_rows(adjacency, hops, rows)
    seconds = (clock() - start) * count / len(rows)
    return max(float(sizes.double().mean()) * count, khop.least_pairs(adjacency, hops)), seconds


def attention_seconds(model: nn.Module, graph: Graph, limit: float = 0.0) -> float:
    """What dense and k-hop attention add to a forward pass in blocks. It is 0 if that is clearly below ``limit``."""
    structure, device = structure_of(graph), device_of(model)
    layers = [
        layer
        for layer in calls_of(model)
        if isinstance(layer, DenseAttention)
        or (isinstance(layer, SparseAttention) and layer.hops > 1 and layer.max_neighbors is None)
    ]
    all_pairs = float(structure.sizes.double().square().sum())
    if sum(all_pairs * layer.hidden * len(layer.heads) for layer in layers) <= limit * _SLOWEST:
        return 0.0
    total, counting = 0.0, dict[object, float]()
    for layer in layers:
        heads, dense = int(layer.heads[0].num_heads), isinstance(layer, DenseAttention)  # type: ignore[arg-type]
        with torch.no_grad():
            cost = _seconds_a_pair(dense, heads, layer.hidden // heads, device, torch.get_num_threads())
        total += all_pairs * cost if dense else 0
        for flow in layer.flows if isinstance(layer, SparseAttention) else ():
            key = "search", flow, layer.hops
            pairs, counting[key] = structure.derived(
                key, functools.partial(_search, structure, flow, cast(int, layer.hops))
            )
            total += pairs * cost + counting[key]
    return total + math.fsum(counting.values())


def check_duration(model: nn.Module, graph: Graph, max_hours: float, passes: int = 1) -> None:
    """Refuse forward passes whose attention alone is estimated to take more than ``max_hours``."""
    if (hours := passes * attention_seconds(model, graph, 3600 * max_hours / passes) / 3600) > max_hours:
        raise ValueError(
            f"attention over {structure_of(graph).num_nodes:,} nodes would take about {hours:.3g} hours, and max_hours "
            f"is {max_hours:g}. Raise max_hours to proceed, or use a GPU, or a sparse model (sgt-rpearl) at 1 hop."
        )
