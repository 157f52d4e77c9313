"""``zoo.attention_weights``."""

from typing import Any

import polars as pl
import torch
from torch import nn

from dgl_gt.data.source import Source
from dgl_gt.graph.structure import structure_of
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
    structure, columns = structure_of(encoded.graph), {}
    if encoded.level == "graph":
        owners = torch.cat([structure.owners, torch.arange(len(encoded))])  # a virtual node follows for each graph
        columns["graph"] = tables.id_columns(data, owners[found.target])["id"]
    if isinstance(data, tables.Tables) or encoded.type_names:
        names = tables.node_names(data, torch.arange(count))
    else:
        names = pl.Series(structure.keys.numpy() if encoded.level == "graph" else data.row_ids)
    for end in ("source", "target"):
        columns[end] = names.extend_constant(None, 1).gather(getattr(found, end).clamp(max=count).numpy())
    return pl.DataFrame(columns | {name: getattr(found, name).numpy() for name in ("layer", "head", "weight")})
