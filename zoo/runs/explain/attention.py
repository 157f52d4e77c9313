"""``zoo.attention_weights``."""

from typing import Any

import polars as pl
import torch
from torch import nn

from dgl_gt.data.source import Source
from dgl_gt.nn import attention_weights as weights_of
from dgl_gt.tasks import task_of
from dgl_gt_datasets import tables
from zoo.runs.checkpoint import Saved, load
from zoo.runs.pipeline import Pipeline


def attention_weights(model: Saved | nn.Module, data: Source, ids: Any = None) -> pl.DataFrame:
    """A table of ``source``, ``target``, ``layer``, ``head`` and ``weight``, which sums to 1 for each target and head.

    A pipeline with several members gives its first one's. A virtual node has no id. Weights say where a layer looks,
    not what moved a prediction: for that, use ``explain``.

    Args:
        model: a pipeline or its folder, or a bare model, which reads a ``Dataset``'s features as they are.
        ids: only these targets or, in a set of graphs, the nodes of these graphs.
    """
    model = model if isinstance(model, nn.Module) else load(model)  # type: ignore[arg-type]
    if isinstance(model, Pipeline):
        encoded = model.encode(data, labels=False)[0]
        network, x, edges = model.network_inputs(encoded, None if model.known is None else model.usable_labels(data))
    else:
        network, encoded = model, data.encode(None)[0]
        x, edges = encoded.features, encoded.edge_features if getattr(model, "edge_feats", 0) else None
    targets = None if ids is None else tables.find_rows(data, ids)
    if targets is not None and encoded.level == "graph":
        targets = task_of(encoded).nodes_of(targets)
    found, count = weights_of(network, encoded.graph, x, edges, targets=targets), encoded.graph.num_nodes()
    names = tables.node_names(data, torch.arange(count)) if isinstance(data, tables.Tables) else pl.Series(range(count))
    names = names.extend_constant(None, 1)
    ends = {end: names.gather(getattr(found, end).clamp(max=count).numpy()) for end in ("source", "target")}
    return pl.DataFrame(ends | {name: getattr(found, name).numpy() for name in ("layer", "head", "weight")})
