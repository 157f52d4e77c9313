"""A score for each pair of nodes of one graph."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from dgl_gt.data.dataset import Dataset, LinkMetric, Metric, Split, only_rows
from dgl_gt.data.keys import link_keys
from dgl_gt.data.times import edge_arrivals, node_arrivals
from dgl_gt.graph.build import pair_codes
from dgl_gt.tasks import metrics
from dgl_gt.tasks.base import BaseTask, Batch


class Hidden(NamedTuple):
    """Links to be found, ``[P, 2]``, the data without them, and a mask of the nodes among which they are sought."""

    pairs: Tensor
    data: Dataset
    nodes: Tensor


class LinkTask(BaseTask):
    """The rows are stored edges. A link that is hidden or held out takes every edge between its two nodes with it."""

    one_graph, labels_nodes = True, False
    shares = (0,) * 8 + (2, 1, 2) + (0,) * 9
    defaults: ClassVar[dict[str, Any]] = {"readout": None, "epochs": 300, "lr": 5e-3, "dropout": 0.2}

    @property
    def name(self) -> str:
        return "links"

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return ("roc-auc", "average-precision", *get_args(LinkMetric))

    def nodes_of(self, rows: Tensor) -> Tensor:
        return torch.arange(self.data.graph.num_nodes())

    def cut(self, nodes: Tensor, rows: Tensor) -> Dataset:
        data = replace(self.data, labels=only_rows(self.data.labels, rows))
        return data.keep_nodes(nodes) if len(nodes) < data.graph.num_nodes() else data

    def batches(self, size: int) -> Iterator[Batch]:
        raise ValueError("a step on links needs non-edges and a graph without those links. Train with zoo.train.")

    def row_keys(self) -> np.ndarray:
        return link_keys(self.data.graph)

    def row_times(self) -> Tensor:
        return edge_arrivals(self.data)

    def pairs(self, rows: Tensor) -> Tensor:
        """The ends of these rows, ``[P, 2]``."""
        return torch.stack([end[rows].long() for end in self.data.graph.edges()], 1)

    def rows_among(self, nodes: Tensor, rows: Tensor) -> Tensor:
        chosen = torch.zeros(self.data.graph.num_nodes(), dtype=torch.bool).index_fill(0, nodes, True)
        return rows[chosen[self.pairs(rows)].all(1)]

    def between_ends_of(self, rows: Tensor) -> Tensor:
        """A mask of the stored edges that join the same two nodes as one of these rows, in either direction."""
        return _among(pair_codes(self.data.graph, directed=False), rows)

    def whole_groups(self, split: Split) -> Split:
        """Rows between the same two nodes go to the last part that has one of them. Repeats and loops are in none."""
        parts, named = torch.full_like(self.data.labels, -1), torch.cat([split.train, split.val, split.test])
        for number, rows in enumerate((split.train, split.val, split.test)):
            parts[self.between_ends_of(rows)] = number
        links = self.data.labelled & _among(pair_codes(self.data.graph, self.data.directed), named)
        return Split(*((parts == number) & links for number in range(3)))

    def visible(self, rows: Tensor, later: Tensor) -> tuple[Tensor, Tensor] | None:
        dated = super().visible(rows, later)
        if not len(later):
            return dated
        nodes, edges = dated or (torch.ones(self.data.graph.num_nodes(), dtype=torch.bool), True)
        return nodes, ~self.between_ends_of(later) & edges

    def hide(self, rows: Tensor, forecast: bool) -> Hidden:
        """To ``forecast`` them, all is hidden from the first one's time on, and only links among older nodes count."""
        data, kept, pairs = self.data, ~self.between_ends_of(rows), self.pairs(rows)
        nodes = torch.ones(data.graph.num_nodes(), dtype=torch.bool)
        if forecast and data.dated and len(rows):
            start = (times := self.row_times())[rows].min()
            kept, nodes = kept & (times < start), node_arrivals(data) < start
        return Hidden(pairs[nodes[pairs].all(1)], data.keep_edges(kept.nonzero()[:, 0]), nodes)

    def ranking(self, links: Tensor, others: Tensor, metric: Metric | None = None) -> float | None:
        """A metric of the scores of links and of non-edges. Each link is ranked among all of the non-edges.

        A tie counts as its mean: the rank's for ``mrr``, and the chance to be among the first for ``hits@K``.
        """
        metric = metric or self.data.metric
        if not (len(links) and len(others)):
            return None
        if metric not in get_args(LinkMetric):
            labels = torch.cat([torch.ones_like(links), torch.zeros_like(others)])
            value = metrics.score("multilabel", metric, torch.cat([links, others])[:, None], labels[:, None])
            return None if math.isnan(value) else value
        falling = (-others.double()).sort().values
        above, not_below = (torch.searchsorted(falling, -links.double(), right=right) for right in (False, True))
        if metric == "mrr":
            return float((2 / (above + not_below + 2).double()).mean())
        return float(((int(metric.removeprefix("hits@")) - above) / (not_below - above + 1)).clamp(0, 1).mean())

    def majority_score(self, known: Dataset, metric: Metric | None = None) -> float | None:
        """That of giving every pair the same score."""
        return self.ranking(same := torch.zeros(int(self.data.labelled.sum())), same, metric)


def _among(codes: Tensor, rows: Tensor) -> Tensor:
    """Whether each code is that of one of the rows."""
    wanted = np.append(np.sort(codes[rows].numpy()), np.iinfo(np.int64).max)
    return torch.from_numpy(wanted[np.searchsorted(wanted, codes.numpy())]) == codes
