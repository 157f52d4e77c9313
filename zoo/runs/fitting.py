"""Fitting what turns raw features into a network's inputs, and building the network for them."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt import Dataset
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.data.blocks import RowBlocks, is_large
from dgl_gt.features.edges import EdgeColumns, beside
from dgl_gt.features.inputs import Inputs, Streamed
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.features.ranks import Ranks
from dgl_gt.features.scaling import Scaler
from dgl_gt.features.sparse import SparseColumns, is_sparse
from dgl_gt.tasks import task_of
from zoo.models import registry
from zoo.runs.pipeline import Fitted
from zoo.runs.settings import Settings

_FIT_ROWS, _RANKED_ROWS = 2**16, 2**13


def fit_inputs(
    data: Dataset,
    settings: Settings,
    nodes: Tensor,
    sample: Tensor,
    encoded: bool,
    components: int = 16,
    needed: Tensor | None = None,
) -> tuple[Fitted, Inputs | Streamed]:
    """Fit on these nodes, with torch's global generator. Also returns the inputs of the whole graph.

    Args:
        sample: the nodes that the context is standardised on.
        encoded: the features come from tables, and are standardised already.
        components: the dense columns that stand for sparse features.
        needed: the only nodes whose inputs training reads. Of a large graph, no others are held.
    """
    x, sparse, sparse_rows, edge_inputs = data.features, None, None, None
    if settings.input_width:  # under ``full`` every node's features may be read, and labels may be few
        nodes = sample = torch.randperm(len(x))[:_FIT_ROWS]
    rows = None if isinstance(x, Tensor) else x.index_select(0, nodes).to_dense()
    if settings.input_width and is_sparse(x if rows is None else rows):
        x, rows = x if rows is None else x.to_dense(), None
        sparse_rows, x = (sparse := SparseColumns.fitted(x, nodes, components))(x)
    rows = x.index_select(0, nodes).to_dense() if rows is None else rows
    if (edges := _fitted_edges(data, settings, nodes)) is not None:
        edge_inputs, summaries = edges(data.graph, data.edge_features, data.edge_times)
        edges.summary_scaler.fit(summaries[nodes])
        x, rows = beside(x, summaries := edges.summary_scaler(summaries)), beside(rows, summaries[nodes])
    context = {
        "directed": data.directed,
        "hops": settings.context_hops,
        "feature_hops": 0 if data.featureless and x.shape[1] == 1 else settings.context_feature_hops,
        "components": settings.context_components,
        "height_steps": settings.context_height_steps,
    }
    ranks = Ranks.fitted(rows[:_RANKED_ROWS]) if settings.input_width else None
    preprocess = Preprocessor(x.shape[1], context if settings.context else None, ranks)
    if sparse or not encoded:
        preprocess.scaler.fit(rows)
    if settings.input_width and data.level == "node":  # the context is made where it is read
        preprocess.to(resolve_device(settings.device))
    fitted, blocks = Fitted(preprocess, Scaler(data.num_classes), sparse, edges, None), RowBlocks.of(x)
    kept = None if needed is None or not is_large(len(x), preprocess.width) else torch.cat([needed, sample]).unique()
    if kept is None or len(kept) == len(x):
        return fitted, Inputs(preprocess.fit(data.graph, blocks, rows, sample), sparse_rows, None, edge_inputs)
    held = kept, preprocess.fit(data.graph, blocks, rows, sample, kept)
    return fitted, Streamed(preprocess, data.graph, blocks, sparse_rows, edge_inputs, held)


def _fitted_edges(data: Dataset, settings: Settings, nodes: Tensor) -> EdgeColumns | None:
    times = data.edge_times if settings.context and task_of(data).one_graph else None
    if data.edge_features is None and times is None:
        return None
    chosen = torch.zeros(data.graph.num_nodes(), dtype=torch.bool).index_fill(0, nodes, True)
    source, target = data.graph.edges()
    edges = (chosen[target] & (chosen[source] | (settings.protocol == "full"))).nonzero()[:, 0]
    return EdgeColumns.fitted(data.edge_features, times, edges, settings.context * (1 + data.directed))


def build_network(model: str, options: dict[str, Any], settings: Settings, fitted: Fitted, out_feats: int) -> nn.Module:
    """Its attribute ``edge_feats`` is above 0 if it takes the edges' columns. A user's model need not."""
    sizes = {"in_feats": settings.input_width or fitted.preprocess.width, "out_feats": out_feats}
    if fitted.edges is not None and ("edge_feats" in registry.parameters_of(model) or registry.takes_any_option(model)):
        network = registry.build(model, **sizes, edge_feats=fitted.edges.edge_width, **options)
        arguments = inspect.signature(network.forward).parameters.values()
        if len(arguments) > 2 or any(each.kind is each.VAR_POSITIONAL for each in arguments):
            if not hasattr(network, "edge_feats"):
                vars(network)["edge_feats"] = fitted.edges.edge_width
            return network
    return registry.build(model, **sizes, **options)


def build_like(network: nn.Module) -> nn.Module:
    """Another network of the same config, with new weights."""
    other = registry.build(**registry.config(network))
    if hasattr(network, "edge_feats") and not hasattr(other, "edge_feats"):
        vars(other)["edge_feats"] = network.edge_feats
    return other
