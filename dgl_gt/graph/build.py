"""Making DGL graphs that keep what DGL's own transforms drop: batch boundaries, weights, keys and original ids."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph, dgl
from dgl_gt.graph.merge import MAX_NODES


def offsets_of(sizes: Tensor) -> Tensor:
    """``[0, s0, s0 + s1, ...]``."""
    return torch.nn.functional.pad(sizes.long().cumsum(0), (1, 0))


def ranges(starts: Tensor, sizes: Tensor) -> Tensor:
    """``arange(start, start + size)`` for every pair, concatenated."""
    shift = np.repeat((starts - offsets_of(sizes)[:-1]).numpy(), sizes.numpy())
    return torch.from_numpy(shift + np.arange(len(shift)))


def owners_of(sizes: Tensor) -> Tensor:
    """The index of the group that each element lies in, for consecutive groups of these sizes."""
    return torch.from_numpy(np.repeat(np.arange(len(sizes), dtype=np.int64), sizes.numpy()))


def graph_sizes(graph: DGLGraph) -> Tensor:
    """The node count of each graph of a batch, int64 ``[B]`` on the host."""
    if graph._batch_num_nodes is None:  # batch_num_nodes() would fill half of DGL's cache, and break remove_nodes
        return torch.tensor([graph.num_nodes()])
    sizes = graph.batch_num_nodes().long().cpu()
    if len(sizes) == 1:  # DGL does not always renew this entry when nodes are added
        return torch.tensor([graph.num_nodes()])
    if int(sizes.sum()) != graph.num_nodes():
        raise ValueError(f"the batch's sizes add up to {int(sizes.sum())} nodes, but it has {graph.num_nodes()}.")
    return sizes


def node_keys(graph: DGLGraph) -> Tensor:
    """``ndata["key"]``, by default each node's index within its own graph: int64 ``[N]`` on the host."""
    if "key" not in graph.ndata:
        sizes = graph_sizes(graph)
        return ranges(torch.zeros_like(sizes), sizes)
    keys = graph.ndata["key"]
    if keys.ndim != 1 or keys.is_floating_point():
        raise ValueError(f'ndata["key"] must hold one integer a node, got {keys.dtype} {list(keys.shape)}.')
    return keys.long().cpu()


def edge_weights(graph: DGLGraph) -> Tensor | None:
    """``edata["weight"]`` as float32 ``[E]`` on the host, or None."""
    if "weight" not in graph.edata:
        return None
    weights = graph.edata["weight"].detach()
    if weights.numel() != graph.num_edges():
        raise ValueError(f'edata["weight"] must hold one number an edge, got shape {list(weights.shape)}.')
    return weights.reshape(-1).float().cpu()


def check_weights(weights: Tensor) -> None:
    """Refuse negative and non-finite edge weights."""
    bad = ~(weights.isfinite() & (weights >= 0))
    if bad.any():
        edge = int(bad.nonzero()[0])
        raise ValueError(
            f"edge weights must be finite and not negative, but {int(bad.sum())} are not, "
            f"such as {float(weights[edge])} on edge {edge}."
        )


def _tensor(values: ArrayLike | Tensor) -> Tensor:
    return values.cpu() if isinstance(values, Tensor) else torch.from_numpy(np.require(values, requirements=["C", "W"]))


def checked_ids(values: ArrayLike | Tensor, num_nodes: int) -> Tensor:
    """The ends of edges as int64 on the host. One that is no node is an error."""
    if num_nodes > MAX_NODES:
        raise ValueError(f"a graph may have at most {MAX_NODES:,} nodes, got {num_nodes:,}.")
    ids = _tensor(values)
    if ids.is_floating_point() and (ids != ids.round()).any():
        raise ValueError(f"node ids must be whole numbers, got {float(ids[ids != ids.round()][0])}.")
    ids = ids.long()
    if len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < num_nodes:
        bad = ids[(ids < 0) | (ids >= num_nodes)]
        raise ValueError(f"{len(bad)} edge ends lie outside 0..{num_nodes - 1}, such as {int(bad[0])}.")
    return ids.contiguous()


def make_graph(
    source: ArrayLike | Tensor,
    target: ArrayLike | Tensor,
    num_nodes: int,
    *,
    sizes: ArrayLike | Tensor | None = None,
    weights: ArrayLike | Tensor | None = None,
    keys: ArrayLike | Tensor | None = None,
) -> DGLGraph:
    """A validated int64 graph with edges ``source -> target``.

    With ``sizes`` it is a batch whose graphs hold consecutive nodes. Edges are then grouped by graph, as DGL expects.
    """
    u, v = checked_ids(source, num_nodes), checked_ids(target, num_nodes)
    weight = None if weights is None else _tensor(weights).float()
    if u.ndim != 1 or u.shape != v.shape or (weight is not None and weight.shape != u.shape):
        raise ValueError("sources, targets and weights must be flat arrays of one length.")
    if weight is not None:
        check_weights(weight)
    if sizes is not None:
        counts = _tensor(sizes).long()
        if (counts < 0).any() or int(counts.sum()) != num_nodes:
            raise ValueError(f"graph sizes must not be negative, and must add up to {num_nodes} nodes.")
        owners = owners_of(counts)
        home = owners[u]
        if len(crossing := (home != owners[v]).nonzero()):
            edge = int(crossing[0])
            raise ValueError(f"{len(crossing)} edges join two graphs, such as {int(u[edge])} -> {int(v[edge])}.")
        if (home[1:] < home[:-1]).any():
            order = home.argsort(stable=True)
            u, v, weight = u[order], v[order], None if weight is None else weight[order]
    graph = dgl.graph((u, v), num_nodes=num_nodes)
    if sizes is not None:
        graph.set_batch_num_nodes(counts)
        graph.set_batch_num_edges(torch.bincount(home, minlength=len(counts)))
    if weight is not None:
        graph.edata["weight"] = weight
    if keys is not None:
        graph.ndata["key"] = _tensor(keys).long()
    return graph


def pair_codes(graph: DGLGraph, directed: bool) -> Tensor:
    """An int64 for each stored edge, equal for edges between the same nodes: in the same order, if ``directed``."""
    u, v = (end.long() for end in graph.edges())
    return u << 32 | v if directed else u.minimum(v) << 32 | u.maximum(v)


def original_ids(graph: DGLGraph) -> Tensor:
    """Each node's index in the graph that this one was first cut from: ``ndata[dgl.NID]``, else its own index."""
    return graph.ndata[dgl.NID].long() if dgl.NID in graph.ndata else torch.arange(graph.num_nodes())


def _carry_data(part: DGLGraph, graph: DGLGraph, nodes: Tensor, edges: Tensor) -> DGLGraph:
    """Give ``part`` the rows of all ``ndata`` and ``edata`` for these nodes and edges.

    ``ndata[dgl.NID]`` gets the nodes' original ids, and ``edata[dgl.EID]`` the edges' places in ``graph``.
    """
    part.ndata[dgl.NID] = nodes
    part.ndata.update({name: x[nodes].cpu() for name, x in graph.ndata.items()})
    part.edata.update({name: x[edges].cpu() for name, x in graph.edata.items()} | {dgl.EID: edges})
    return part


def induced_subgraph(graph: DGLGraph, nodes: Tensor) -> DGLGraph:
    """The subgraph on distinct, ascending ``nodes``. It keeps keys and data, and a batch keeps every graph."""
    renumbered = torch.full((graph.num_nodes(),), -1)
    renumbered[nodes] = torch.arange(len(nodes))
    u, v = (renumbered[end.long()] for end in graph.edges())
    kept, sizes = ((u >= 0) & (v >= 0)).nonzero()[:, 0], graph_sizes(graph)
    counts = torch.searchsorted(nodes, offsets_of(sizes)).diff() if len(sizes) > 1 else None
    part = make_graph(u[kept], v[kept], len(nodes), sizes=counts, keys=node_keys(graph)[nodes])
    return _carry_data(part, graph, nodes, kept)


def edge_subgraph(graph: DGLGraph, edges: Tensor, nodes: Tensor) -> tuple[DGLGraph, Tensor]:
    """Of one graph, the subgraph of these edges, their ends and these nodes, with its ascending nodes."""
    u, v = (end.long() for end in graph.find_edges(edges.to(graph.idtype))) if len(edges) else (edges, edges)
    kept = torch.zeros(graph.num_nodes(), dtype=torch.bool)
    kept[nodes] = kept[u] = kept[v] = True
    nodes, renumbered = torch.from_numpy(np.flatnonzero(kept.numpy())), torch.empty(len(kept), dtype=torch.int32)
    renumbered[nodes] = torch.arange(len(nodes), dtype=torch.int32)
    part = make_graph(renumbered[u], renumbered[v], len(nodes), keys=node_keys(graph)[nodes])
    return _carry_data(part, graph, nodes, edges), nodes


def select_graphs(graph: DGLGraph, members: Tensor) -> tuple[DGLGraph, Tensor]:
    """A new batch of these members of a batch, and the old index of each of its nodes. Costs only its own size."""
    all_sizes = graph_sizes(graph)
    all_counts = graph.batch_num_edges().long() if len(all_sizes) > 1 else torch.tensor([graph.num_edges()])
    sizes, counts, starts = all_sizes[members], all_counts[members], offsets_of(all_sizes)[members]
    nodes, edges = ranges(starts, sizes), ranges(offsets_of(all_counts)[members], counts)
    shift = (offsets_of(sizes)[:-1] - starts)[owners_of(counts)]
    u, v = graph.find_edges(edges.to(graph.idtype)) if len(edges) else (edges, edges)
    return _carry_data(make_graph(u + shift, v + shift, len(nodes), sizes=sizes), graph, nodes, edges), nodes
