"""A DGL or PyG graph with several types of node or edge, as one graph with types."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dgl_gt import DGLGraph
from dgl_gt_datasets.arrays import check_range, text_keys
from dgl_gt_datasets.attributes import seconds_of
from dgl_gt_datasets.foreign import PYG_NAMES, is_instance
from dgl_gt_datasets.parts import TIMES, TYPES, Part, on_host

Rows = dict[Any, dict[str, Any]]  # the data of each type of node or edge


def is_heterogeneous(graph: Any) -> bool:
    if isinstance(graph, DGLGraph):
        return not graph.is_homogeneous
    return is_instance(graph, "torch_geometric.data", "HeteroData")


def typed_part(graph: Any, of_nodes: Mapping[str, Any], of_edges: Mapping[str, Any]) -> Part:
    """One part, with the types in the order of their names.

    Each type's ``feat`` gets columns of its own, beside one-hots for the types and for the relations that those leave
    open. Any other attribute is NaN, or for weights 1, where a type lacks it.

    Args:
        of_nodes, of_edges: more attributes, each as a dict by type, or as the names of attributes to join.
    """
    sizes, ndata, ends, edata = _from_dgl(graph) if isinstance(graph, DGLGraph) else _from_pyg(graph)
    for rows, more in ((ndata, of_nodes), (edata, of_edges)):
        for key, given in more.items():
            _assign(rows, key, given)
    names, relations = sorted(sizes), sorted(ends)
    starts = dict(zip(names, np.cumsum([0, *(sizes[name] for name in names)]), strict=False))
    edges = [np.empty((0, 2), np.int64)]
    for relation in relations:
        for side, name in enumerate(relation[::2]):
            check_range(ends[relation][:, side], 0, sizes[name] - 1, f"in {relation}, the ids of {name!r}")
        edges.append(ends[relation] + [starts[name] for name in relation[::2]])
    counts = {relation: len(ends[relation]) for relation in relations}
    uses = Counter(relation[::2] for relation in relations)
    open_relations = [relation for relation in relations if uses[relation[::2]] > 1]
    part = Part(
        np.concatenate(edges),
        [sum(sizes.values())],
        _joined(ndata, {name: sizes[name] for name in names}, names if len(names) > 1 else []),
        _joined(edata, counts, open_relations),
        type_names=tuple(names),
    )
    part.ndata[TYPES] = torch.arange(len(names)).repeat_interleave(torch.tensor([sizes[name] for name in names]).long())
    part.ndata["type_index"] = torch.cat([torch.arange(sizes[name]) for name in names])
    part.ndata["key"] = torch.tensor(text_keys(f"{name}:{i}".encode() for name in names for i in range(sizes[name])))
    return part


def _from_dgl(graph: DGLGraph) -> tuple[dict[str, int], Rows, dict[Any, np.ndarray], Rows]:
    if graph._batch_num_nodes is not None and graph.batch_size > 1:
        raise ValueError("a batch of graphs with several types is not supported. Merge each with dgl.to_homogeneous.")
    return (
        {name: graph.num_nodes(name) for name in graph.ntypes},
        {name: dict(graph.nodes[name].data) for name in graph.ntypes},
        {each: torch.stack(graph.edges(etype=each), 1).long().cpu().numpy() for each in graph.canonical_etypes},
        {each: dict(graph.edges[each].data) for each in graph.canonical_etypes},
    )


def _from_pyg(data: Any) -> tuple[dict[str, int], Rows, dict[Any, np.ndarray], Rows]:
    def renamed(store: Any) -> dict[str, Any]:
        return {PYG_NAMES.get(key, key): x for key, x in store.items() if isinstance(x, Tensor) and key != "edge_index"}

    if lacking := [each for each in data.edge_types if "edge_index" not in data[each]]:
        raise ValueError(f"the relation {lacking[0]} has no edge_index. Load the graph without ToSparseTensor.")
    if any("ptr" in store for store in data.node_stores):
        raise ValueError("a batch of graphs with several types is not supported. Merge each with to_homogeneous().")
    ends = {each: data[each].edge_index.cpu().numpy().T.astype(np.int64) for each in data.edge_types}
    sizes: dict[str, int] = {}
    for relation, pairs in ends.items():
        for name, ids in zip(relation[::2], pairs.T, strict=True):
            sizes[name] = max(sizes.get(name, 0), int(ids.max(initial=-1)) + 1)
    sizes |= {name: store.num_nodes for name, store in data.node_items() if len(store)}
    ndata = {name: renamed(data[name]) if name in data.node_types else {} for name in sizes}
    return sizes, ndata, ends, {each: renamed(data[each]) for each in ends}


def _assign(rows: Rows, key: str, given: Any) -> None:
    """Set an attribute from a dict by type, or from the attributes that ``given`` names. False removes it."""
    if given is False:
        for data in rows.values():
            data.pop(key, None)
    elif isinstance(given, Mapping):
        for name, values in given.items():
            if (
                len(found := [each for each in rows if name == each or (isinstance(each, tuple) and name == each[1])])
                != 1
            ):
                raise ValueError(f"{name!r} is not one of the graph's types, {sorted(rows)}.")
            rows[found[0]][key] = seconds_of(values, str(name)) if key == TIMES else values
    elif isinstance(given, str) or (isinstance(given, list | tuple) and all(isinstance(x, str) for x in given)):
        names = [given] if isinstance(given, str) else given
        stored = {name for data in rows.values() for name in data}
        names = [name if name in stored else PYG_NAMES.get(name, name) for name in names]
        if lacking := [name for name in names if name not in stored]:
            raise ValueError(f"no type of the graph has the attribute {lacking[0]!r}. They have {sorted(stored)}.")
        for data in rows.values():
            found = [data.pop(name) for name in names if name in data]
            data.pop(key, None)
            data.update({key: found[0] if len(found) == 1 else torch.column_stack(found)} if found else {})
    elif given is not None:
        raise ValueError(
            f"for a graph with types, give values as a dict by type, such as {{{next(iter(rows))!r}: values}}, or name "
            f"an attribute. Got a {type(given).__name__}."
        )


def _joined(rows: Rows, counts: dict[Any, int], flagged: list[Any]) -> dict[str, Any]:
    joined: dict[str, Any] = {}
    for key in sorted({key for data in rows.values() for key in data}):
        found = {name: on_host(rows[name][key]) for name in counts if key in rows[name]}
        found = {name: x if scipy.sparse.issparse(x) else np.asarray(x) for name, x in found.items()}
        for name, x in found.items():
            if x.shape[:1] != (counts[name],):
                raise ValueError(f"{name!r} has {counts[name]} rows, but its {key!r} is {list(x.shape)}.")
            rows[name][key] = x
        if key != "feat" and len(shapes := {x.shape[1:] for x in found.values()}) == 1:
            shape, is_text = shapes.pop(), any(x.dtype.kind in "USO" for x in found.values())
            gap = None if is_text else 1.0 if key == "weight" else np.nan
            values = np.concatenate(
                [found[name] if name in found else np.full((n, *shape), gap) for name, n in counts.items()]
            )
            joined[key] = torch.from_numpy(values) if values.dtype.kind in "biuf" else values
    blocks = []
    for name, count in counts.items():
        x = rows[name].get("feat", np.empty((count, 0)))
        if x.ndim > 2:
            raise ValueError(f"the features of {name!r} must be [N, F] or [N], got {list(x.shape)}.")
        own = [x[:, None] if x.ndim == 1 else x, np.ones((count, int(name in flagged)))]
        blocks.append(scipy.sparse.hstack([scipy.sparse.csr_array(each.astype(np.float32)) for each in own]))
    if any(block.shape[1] for block in blocks):
        joined["feat"] = scipy.sparse.block_diag(blocks, format="csr")
    return joined
