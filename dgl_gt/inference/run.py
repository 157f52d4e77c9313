"""Running a model on a whole graph, layer by layer in blocks of rows, under a memory budget."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor, nn

from dgl_gt._runtime.devices import device_of, in_precision
from dgl_gt.features.inputs import optional
from dgl_gt.graph.structure import Graph, structure_of
from dgl_gt.inference.budget import check_feasible
from dgl_gt.inference.mode import evaluating
from dgl_gt.nn.executor import in_blocks
from dgl_gt.nn.layers import is_watched
from dgl_gt.nn.networks import Network


class Outputs(NamedTuple):
    """A model's outputs and, if asked for, what its head read. Both are on the host."""

    outputs: Tensor
    embeddings: Tensor | None


def infer(
    model: nn.Module,
    graph: Graph,
    features: Any,
    edge_features: Tensor | None = None,
    *,
    memory: int | str | None = None,
    block_rows: int | None = None,
    embeddings: bool = False,
    precision: str = "float32",
    max_hours: float = 1.0,
    on_rows: Callable[[int], None] | None = None,
) -> Outputs:
    """What ``model.eval()(graph, features[, edge_features])`` gives, on the model's device, in far less memory.

    Layers of ``dgl_gt.nn`` run in blocks, also inside a module of your own, and their k-hop patterns are never whole.

    Args:
        features: a tensor, or a function that makes them, so that they can be freed after the first layer.
        memory: the budget for activations, such as ``"4GB"``, on top of the graph and its features. By default,
            the free memory.
        block_rows: the rows of a block, by default as many as the budget and the cache allow.
        on_rows: called with the size of each block that a ``blockwise`` module has done.
    """
    model = getattr(model, "_orig_mod", model)  # compiled code would run all rows at once
    graph = structure_of(graph, None if callable(features) else features).graph
    device, blocks = device_of(model), check_feasible(model, graph, memory, block_rows, max_hours)
    if embeddings and not hasattr(model, "embed"):
        raise ValueError(f"{type(model).__name__} gives no embeddings. Give it a method embed(graph, x).")

    edges = optional(None if edge_features is None else edge_features.to(device))

    def on_device() -> Tensor:
        return (features() if callable(features) else features).to(device)

    with evaluating(model), in_blocks(replace(blocks, on_rows=on_rows)), in_precision(precision, device):
        if isinstance(model, Network) and _is_unchanged(model):  # one pass, which lets go of the features early
            outputs = model.head(embedded := model.embed(graph, on_device, *edges))
        else:
            outputs = model(graph, x := on_device(), *edges)
            embedded = model.embed(graph, x, *edges) if embeddings else outputs  # type: ignore[operator]
    return Outputs(outputs.float().cpu(), embedded.float().cpu() if embeddings else None)


def _is_unchanged(model: Network) -> bool:
    """Whether calling it is no more than ``head(embed(...))``."""
    own = type(model).forward is Network.forward and type(model).embed is Network.embed
    return own and not is_watched(model)
