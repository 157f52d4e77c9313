"""Node samples. A sampler puts the nodes in a seeded order and a sample is its start, so samples are nested."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.dataset import Dataset
from dgl_gt.data.strata import generator, ranks_within, strata_of
from dgl_gt.graph.build import edge_subgraph, graph_sizes, owners_of, ranges
from dgl_gt.graph.structure import structure_of
from dgl_gt.summary import homophily
from dgl_gt.tasks import task_of

Sampler = Literal["uniform", "stratified", "random-walk", "stratified-walk", "auto"]
SAMPLERS = get_args(Sampler)
WALK_STEPS = 15
_WALKS_AT_ONCE = 8192
_HOMOPHILOUS = 0.3


def sample(
    data: Dataset,
    *,
    fraction: float | None = None,
    num_nodes: int | None = None,
    sampler: str = "uniform",
    seed: int = 0,
) -> Dataset:
    """The data induced by :func:`sample_nodes`. ``graph.ndata[dgl.NID]`` holds the original node ids."""
    return data.keep_nodes(sample_nodes(data, fraction=fraction, num_nodes=num_nodes, sampler=sampler, seed=seed))


def sample_nodes(
    data: Dataset,
    *,
    fraction: float | None = None,
    num_nodes: int | None = None,
    sampler: str = "uniform",
    seed: int = 0,
) -> Tensor:
    """The ascending indices of ``round(fraction * n)`` nodes, at least one, or of at most ``num_nodes``.

    In a graph-level set the count applies to each graph. With one sampler and seed, a sample holds all smaller ones.

    - ``uniform`` reads nothing but the node count.
    - ``stratified`` takes one node of every class, rarest first, then keeps the classes' shares. A graph-level
      sample keeps every graph and so every label: there it is the uniform sample.
    - ``random-walk`` takes the nodes of short walks from uniform starts, along edges in either direction.
    - ``stratified-walk`` keeps the classes' shares too, taking each class's nodes in the order of those walks.
    - ``auto`` is ``choose_sampler(data)``.
    """
    check_choice("sampler", sampler, SAMPLERS)
    rng, total, task = generator(seed, "sample"), data.graph.num_nodes(), task_of(data)
    sizes = torch.tensor([total]) if task.one_graph else graph_sizes(data.graph)
    counts = _counts(sizes.numpy(), fraction, num_nodes)
    if total == 0:
        raise ValueError(f"{data.name} has no node to sample.")
    if counts.sum() == total:
        return torch.arange(total)
    owners, order = owners_of(sizes).numpy(), rng.permutation(total)
    sampler = choose_sampler(data) if sampler == "auto" else sampler
    stratified = sampler.startswith("stratified") and task.labels_nodes
    if sampler.endswith("walk"):  # a rare class may need its nodes from the last walks
        order = _walk_order(data.graph, order, owners, sizes.numpy() if stratified else counts, rng)
    if stratified:
        order = _stratified_order(strata_of(data), order)
    return torch.from_numpy(np.flatnonzero(ranks_within(owners, order) < counts[owners]))


class EdgesAt(NamedTuple):
    """Some stored edges, and the nodes at one of their ends."""

    edges: np.ndarray
    ends: np.ndarray


def edges_at(data: Dataset, rows: Tensor, among: Sequence[EdgesAt] | None = None) -> list[EdgesAt]:
    """The edges into these nodes and, in a directed graph, before them those out of them.

    ``among`` is the same for more nodes, and saves a pass over all edges.
    """
    chosen, found = np.zeros(data.graph.num_nodes(), bool), []
    chosen[rows.numpy()] = True
    whole = [] if among else [(None, end.numpy()) for end in data.graph.edges()[0 if data.directed else 1 :]]
    for edges, ends in (*(among or ()), *whole):
        places = np.flatnonzero(chosen[ends])
        found.append(EdgesAt(places if edges is None else edges[places], ends[places]))
    return found


def with_neighbors(
    data: Dataset, rows: Tensor, fanout: int, rng: np.random.Generator, among: Sequence[EdgesAt] | None = None
) -> tuple[DGLGraph, Tensor]:
    """These nodes, with up to ``fanout`` of the edges into each and in a directed graph as many out of it.

    Returns that graph and its ascending nodes. One layer sees in it a fair sample of what it sees in the whole graph.
    """
    picked = [
        edges[ranks_within(np.unique(ends, return_inverse=True)[1], rng.permutation(len(edges))) < fanout]
        for edges, ends in edges_at(data, rows, among)
    ]
    return edge_subgraph(data.graph, torch.from_numpy(np.concatenate(picked)).unique(), rows)


def surroundings(graph: DGLGraph, node: int, count: int) -> Tensor:
    """Ascending: a node and the nearest up to ``count`` in all, or of a hub four times as many neighbours."""
    if graph.num_nodes() <= count:
        return torch.arange(graph.num_nodes())
    adjacency, found = structure_of(graph).adjacency("undirected"), torch.tensor([node])
    frontier = found
    while len(frontier) and len(found) < count:
        reached = adjacency.indices[ranges(adjacency.indptr[frontier], adjacency.degrees[frontier])].long()
        reached, ties = reached[~torch.isin(reached, found)].unique(return_counts=True)
        frontier = reached[
            ties.argsort(descending=True, stable=True)[: 4 * count if len(found) == 1 else count - len(found)]
        ]
        found = torch.cat([found, frontier])
    return found.sort().values


def check_fraction(fraction: float) -> None:
    """Refuse a share outside ``(0, 1]``."""
    if not 0 < fraction <= 1:
        raise ValueError(f"fraction must be in (0, 1], got {fraction}. For 10% of the nodes, pass 0.1.")


def choose_sampler(data: Dataset) -> str:
    """Walks keep far more edges, but where neighbours tend to share a label they spend the sample on repeats."""
    if not task_of(data).labels_nodes:
        return "random-walk"
    adjusted = homophily(data)[1]
    return "stratified-walk" if adjusted is not None and adjusted < _HOMOPHILOUS else "stratified"


def _counts(sizes: np.ndarray, fraction: float | None, num_nodes: int | None) -> np.ndarray:
    """How many nodes each graph keeps."""
    if fraction is not None and num_nodes is None:
        check_fraction(fraction)
        return np.minimum(np.rint(fraction * sizes).astype(np.int64).clip(min=1), sizes)
    if num_nodes is not None and fraction is None:
        if num_nodes < 1 or num_nodes % 1:
            raise ValueError(f"num_nodes must be a whole number from 1, got {num_nodes}. For a share, pass fraction.")
        return np.minimum(int(num_nodes), sizes)
    raise ValueError(f"pass one of fraction and num_nodes, got fraction={fraction} and num_nodes={num_nodes}.")


def _stratified_order(strata: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """Nodes by the share of their class that comes before them. Unlabelled nodes have no claim to be first."""
    sizes = np.bincount(strata + 1)[strata + 1]
    ranks = ranks_within(strata, shuffled)
    due = np.where((ranks == 0) & (strata >= 0), -1 / sizes, (ranks + 0.5) / sizes)
    return shuffled[due[shuffled].argsort(kind="stable")]


def _walk_order(
    graph: DGLGraph, starts: np.ndarray, owners: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Nodes by their first visit in one walk from each of ``starts``, stopping once every graph has its count."""
    adjacency = structure_of(graph).adjacency("undirected")
    offsets, neighbors = adjacency.indptr.numpy(), adjacency.indices.numpy()
    degrees = np.diff(offsets)
    seen, missing, visits = np.zeros(len(starts), dtype=bool), counts.copy(), []
    for first in range(0, len(starts), _WALKS_AT_ONCE):
        roots = starts[first : first + _WALKS_AT_ONCE]
        walks = np.repeat(roots[:, None], WALK_STEPS + 1, axis=1)
        moving = np.flatnonzero(degrees[roots])
        here = roots[moving]
        for step in range(1, WALK_STEPS + 1):
            walks[moving, step] = here = neighbors[offsets[here] + rng.integers(degrees[here])]
        new = walks[~seen[walks]]
        new = new[np.sort(np.unique(new, return_index=True)[1])]
        seen[new] = True
        visits.append(new)
        missing -= np.bincount(owners[new], minlength=len(counts))
        if (missing <= 0).all():
            break
    return np.concatenate([*visits, np.flatnonzero(~seen)])
