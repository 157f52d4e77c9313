"""A graph from which some links are hidden, and the lessons that it gives on them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.features.inputs import Inputs
from dgl_gt.graph.structure import Structure
from dgl_gt.links.adjacency import are_joined
from dgl_gt.links.kinds import Kinds
from dgl_gt.links.likeness import cosines
from dgl_gt.links.model import Pairs
from dgl_gt.links.negatives import nearby_non_edges, random_non_edges
from dgl_gt.links.paths import paths_of


@dataclass(frozen=True, eq=False)
class Scene:
    """Node ids are those of the whole graph.

    Attributes:
        links: the hidden ones, ``[P, 2]``.
        among: the nodes that non-edges are drawn from.
        graph, nodes, inputs, vectors: the part that the network runs on, with its ascending nodes, its inputs and its
            ``Likeness``. None of them has anything of the hidden links.
        known: the graph with the hidden links, which a non-edge must not be in.
        around: the graph in which a pair's paths are counted.
    """

    links: Tensor
    among: Tensor
    graph: DGLGraph
    nodes: Tensor
    inputs: Inputs
    vectors: Tensor
    known: Structure
    around: Structure
    kinds: Kinds
    directed: bool

    def draw(self, most: int, ratio: int, rng: np.random.Generator) -> tuple[Pairs, Tensor]:
        """At ``most`` so many links against ``ratio`` times as many non-edges of each kind, and their labels.

        Random non-edges seldom share a neighbour, so they teach little about a node's best candidates. Nearby ones do,
        and with the log of their chance taken off, both kinds estimate the same odds (Gutmann and Hyvärinen, 2010).
        """
        links = self.links[rng.permutation(len(self.links))[:most]]
        random = random_non_edges(self.known, self.kinds, links.repeat(ratio, 1), self.among, rng)
        walks = math.ceil(ratio * len(links) * min(20, self.around.num_nodes / len(self.among)))
        nearby = nearby_non_edges(self.around, self.kinds, walks, self.among, rng)
        nearby = nearby[torch.from_numpy(~are_joined(self.known, nearby.numpy()))]
        found = paths_of(self.around, ends := torch.cat([links, random, nearby]), self.directed)
        ends, chances = torch.searchsorted(self.nodes, ends), found.allocation + found.allocation_3
        columns = torch.cat([found.columns().to(self.vectors), cosines(self.vectors, ends)], 1)
        plain, twice = len(links) + len(random), chances[: len(links)].nonzero()[: len(links) * bool(len(nearby)), 0]
        rows = torch.cat([torch.arange(len(ends)), twice])
        is_nearby = torch.arange(len(rows)) >= plain
        density = len(self.among) ** 2 / self.around.adjacency("undirected").degrees[self.among].sum().clamp(min=1)
        scale = density * self.around.num_nodes / len(self.among) / 2  # of a chance, over that of a random pair
        offsets = -(chances[rows] * scale).log().where(is_nearby, 0) - math.log(ratio)
        pairs = Pairs(self.inputs, ends[rows], columns[rows], is_nearby, offsets).to(self.vectors.device)
        return pairs, (rows < len(links)).long().to(self.vectors.device)
