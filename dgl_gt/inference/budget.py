"""What a forward pass will cost in memory, and the blocks that keep it within a budget."""

from torch import nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.devices import device_of
from dgl_gt.graph.structure import Graph, structure_of
from dgl_gt.inference.duration import check_duration
from dgl_gt.memory import available_bytes, format_bytes, parse_bytes
from dgl_gt.nn.executor import Blocks
from dgl_gt.nn.networks import Network

_LEAST_ROWS = 64
_MOST_ROWS = {"cpu": 2**14, "cuda": 2**20}  # on the CPU, a larger block leaves the cache


def row_bytes(model: Network) -> int:
    """A bound on what one row of a block takes while a layer works on it."""
    widths = [max(parameter.shape[-2:]) for parameter in model.parameters() if parameter.ndim > 1]
    return 4 * (8 * model.hidden + 3 * max(widths))


def whole_bytes(model: Network, num_nodes: int, spills: bool = False) -> int:
    """What must be held for all nodes at once: keys, values, the layer's input and the outputs."""
    return (
        4 * num_nodes * max(model.resident_width if spills else model.whole_width, model.hidden + 2 * model.out_feats)
    )


def check_feasible(
    model: nn.Module,
    graph: Graph,
    memory: int | str | None = None,
    block_rows: int | None = None,
    max_hours: float = 1.0,
) -> Blocks:
    """Refuse a job that ``infer`` could not do, or give its blocks. The budget counts only a ``Network``'s needs."""
    check_duration(model, graph, max_hours)
    if block_rows is not None:
        check_counts(block_rows=block_rows)
    structure, device = structure_of(graph), device_of(model)
    if not isinstance(model, Network):
        return Blocks(block_rows or _MOST_ROWS[device.type])
    budget = available_bytes(device) if memory is None else parse_bytes(memory)
    spills = memory is None and device.type == "cpu"
    whole, row = whole_bytes(model, structure.num_nodes + len(structure.sizes), spills), row_bytes(model)
    whole += 4 * model.edge_width * structure.graph.num_edges()
    needed = whole + 2 * row * min(block_rows or _LEAST_ROWS, structure.num_nodes)
    if needed > budget:
        cause = "the free memory" if memory is None else "the memory budget"
        raise MemoryError(
            f"running this model on {structure.num_nodes:,} nodes needs {format_bytes(needed)}, because keys and "
            f"values stay whole, but {cause} is {format_bytes(budget)}. Allow more memory, or train a narrower model."
        )
    half = (budget - whole) // 2
    return Blocks(block_rows or max(1, min(half // row, _MOST_ROWS[device.type])), min(half // 4, 2**25))
