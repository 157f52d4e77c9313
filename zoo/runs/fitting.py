"""Fitting what turns raw features into a network's inputs, and building the network for them."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt import Dataset
from dgl_gt.features.edges import EdgeColumns, beside
from dgl_gt.features.inputs import Inputs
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
    data: Dataset, settings: Settings, nodes: Tensor, sample: Tensor, encoded: bool, components: int = 16
) -> tuple[Fitted, Inputs]:
    """Fit on these nodes, with torch's global generator. Also returns the inputs of the whole graph.

    Args:
        sample: the nodes that the context is standardised on.
        encoded: the features come from tables, and are standardised already.
        components: the dense columns that stand for sparse features.
    """
    x, sparse, sparse_rows, edge_inputs = data.features, None, None, None
    if settings.input_width:  # under ``full`` every node's features may be read, and labels may be few
        nodes = sample = torch.randperm(len(x))[:_FIT_ROWS]
        if is_sparse(x):
            sparse_rows, x = (sparse := SparseColumns.fitted(x, nodes, components))(x)
    if (edges := _fitted_edges(data, settings, nodes)) is not None:
        edge_inputs, summaries = edges(data.graph, data.edge_features, data.edge_times)
        edges.summary_scaler.fit(summaries[nodes])
        x = beside(x, edges.summary_scaler(summaries))
    context = {
        "directed": data.directed,
        "hops": settings.context_hops,
        "feature_hops": 0 if data.featureless and x.shape[1] == 1 else settings.context_feature_hops,
        "components": settings.context_components,
    }
    ranks = Ranks.fitted(x[nodes[:_RANKED_ROWS]]) if settings.input_width else None
    preprocess = Preprocessor(x.shape[1], context if settings.context else None, ranks)
    x = preprocess.fit(data.graph, x, nodes, sample, scale=bool(sparse or not encoded))
    return Fitted(preprocess, Scaler(data.num_classes), sparse, edges, None), Inputs(x, sparse_rows, None, edge_inputs)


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
