"""Running a model on a whole graph, layer by layer in blocks of rows, under a memory budget."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.devices import device_of, in_precision
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.blocks import InBlocks
from dgl_gt.graph.khop import least_pairs
from dgl_gt.graph.structure import Structure, structure_of
from dgl_gt.inference.mode import evaluating
from dgl_gt.memory import available_bytes, format_bytes, parse_bytes
from dgl_gt.nn.attention import DenseAttention, SparseAttention
from dgl_gt.nn.networks import Network

_LEAST_ROWS = 64
_MOST_ROWS = {"cpu": 2**14, "cuda": 2**20}  # on the CPU, a larger block leaves the cache
# Rough rates of attention, in pairs x width a second (on the CPU, a thread), for refusing jobs that take hours.
_DENSE_RATE = {"cpu": 1.5e10, "cuda": 5e12}
_SPARSE_RATE = {"cpu": 5e9, "cuda": 1e11}


class Outputs(NamedTuple):
    """A model's outputs and, if asked for, what its head read. Both are on the host."""

    outputs: Tensor
    embeddings: Tensor | None


def check_duration(model: nn.Module, graph: DGLGraph, max_hours: float, passes: int = 1) -> None:
    """Refuse forward passes whose attention alone is estimated to take more than ``max_hours``."""
    structure, device = structure_of(graph), device_of(model).type
    seconds = 0.0
    for layer in model.modules():
        if isinstance(layer, DenseAttention):
            seconds += float(structure.sizes.double().square().sum()) * layer.hidden / _DENSE_RATE[device]
        elif isinstance(layer, SparseAttention) and layer.hops > 1 and layer.max_neighbors is None:
            pairs = sum(least_pairs(structure.adjacency(flow), layer.hops) for flow in layer.flows)
            seconds += pairs * layer.hidden / _SPARSE_RATE[device]
    hours = passes * seconds / 3600 / (torch.get_num_threads() if device == "cpu" else 1)
    if hours > max_hours:
        raise ValueError(
            f"attention over {structure.num_nodes:,} nodes would take about {hours:.3g} hours, and max_hours is "
            f"{max_hours:g}. Raise max_hours to proceed, or use a GPU, or a sparse model (sgt-rpearl) at 1 hop."
        )


def row_bytes(model: Network) -> int:
    """A bound on what one row of a block takes while a layer works on it."""
    widths = [max(parameter.shape[-2:]) for parameter in model.parameters() if parameter.ndim > 1]
    return 4 * (8 * model.hidden + 3 * max(widths))


def whole_bytes(model: Network, num_nodes: int) -> int:
    """What must be held for all nodes at once: keys, values, the layer's input and the outputs."""
    return 4 * num_nodes * max(model.whole_width, model.hidden + 2 * model.out_feats)


def _plan(model: Network, structure: Structure, memory: int | str | None, block_rows: int | None) -> tuple[int, int]:
    """The rows and the k-hop pairs of a block."""
    device = device_of(model)
    budget = available_bytes(device) if memory is None else parse_bytes(memory)
    whole, row = whole_bytes(model, structure.num_nodes + len(structure.sizes)), row_bytes(model)
    if block_rows is not None:
        check_counts(block_rows=block_rows)
    needed = whole + 2 * row * min(block_rows or _LEAST_ROWS, structure.num_nodes)
    if needed > budget:
        cause = "the free memory" if memory is None else "the memory budget"
        raise MemoryError(
            f"running this model on {structure.num_nodes:,} nodes needs {format_bytes(needed)}, because keys and "
            f"values stay whole, but {cause} is {format_bytes(budget)}. Allow more memory, or train a narrower model."
        )
    half = (budget - whole) // 2
    return block_rows or max(1, min(half // row, _MOST_ROWS[device.type])), min(half // 4, 2**25)


def check_feasible(
    model: nn.Module,
    graph: DGLGraph,
    memory: int | str | None = None,
    block_rows: int | None = None,
    max_hours: float = 1.0,
) -> tuple[int, int] | None:
    """Refuse a job that ``infer`` could not do. Returns a block's rows and pairs, if the model runs in blocks."""
    check_duration(model, graph, max_hours)
    if isinstance(model, Network) and model.runs_in_blocks():
        return _plan(model, structure_of(graph), memory, block_rows)
    return None


def infer(
    model: nn.Module,
    graph: DGLGraph,
    features: Tensor | Callable[[], Tensor],
    *,
    memory: int | str | None = None,
    block_rows: int | None = None,
    embeddings: bool = False,
    precision: str = "float32",
    max_hours: float = 1.0,
    on_rows: Callable[[int], None] | None = None,
) -> Outputs:
    """What ``model.eval()(graph, features)`` gives, on the model's device, in far less memory.

    A built-in model runs in blocks, and its k-hop patterns are never whole. Any other module runs its own ``forward``.

    Args:
        features: or a function that makes them, so that they can be freed after the first layer.
        memory: the budget for activations, such as ``"4GB"``, on top of the graph and its features. By default,
            the free memory.
        block_rows: the rows of a block, by default as many as the budget and the cache allow.
        on_rows: called with the size of each block that is done.
    """
    device = device_of(model)
    block = check_feasible(model, graph, memory, block_rows, max_hours)

    def on_device() -> Tensor:
        return (features() if callable(features) else features).to(device)

    with evaluating(model), torch.no_grad(), in_precision(precision, device):
        if block is not None and isinstance(model, Network):
            embedded = model.embed(structure_of(graph).in_blocks(InBlocks(*block, on_rows)), on_device)
            return Outputs(model.head(embedded).float().cpu(), embedded.float().cpu() if embeddings else None)
        if embeddings and not hasattr(model, "embed"):
            raise ValueError(f"{type(model).__name__} gives no embeddings. Give it a method embed(graph, x).")
        x = on_device()
        own = model.embed(graph, x).float().cpu() if embeddings else None  # type: ignore[operator]
        return Outputs(model(graph, x).float().cpu(), own)
