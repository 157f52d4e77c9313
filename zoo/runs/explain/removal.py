"""What a prediction loses when a column, an edge or a known label is taken away."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_gt import Dataset
from dgl_gt.data.dataset import is_labelled, only_rows
from dgl_gt.data.strata import ranks_within
from dgl_gt.graph.build import pair_codes
from zoo.runs.pipeline import Pipeline

_TRIES, _FAR_TRIES = 40, 20  # forward passes for the things of one kind at a node, and for those beyond it


class Effect(NamedTuple):
    """``item`` is a column's name, a node, or some stored edges. A positive ``size`` speaks for the prediction."""

    kind: str
    item: Any
    size: float


class Columns(NamedTuple):
    """The features of each named column, and the row that stands for no information."""

    places: dict[str, list[int]]
    usual: Tensor

    def without(self, x: Tensor, rows: Tensor, names: Sequence[str]) -> Tensor:
        x, places = x.clone(), torch.tensor([place for name in names for place in self.places[name]])
        x[rows[:, None], places] = self.usual[places]
        return x

    def unusual(self, x: Tensor) -> list[str]:
        differs = (x != self.usual).any(0).tolist()
        return [name for name, places in self.places.items() if any(differs[place] for place in places)]


def strongest(
    items: Sequence[Any], effect: Callable[[Sequence[Any]], float], tries: int
) -> Iterator[tuple[Any, float]]:
    """Each item with its effect or, where they are too many, those that halving the strongest groups leads to."""
    if len(items) <= tries:
        yield from ((item, effect([item])) for item in items)
        return
    groups, tries = [(0.0, 0, len(items))], max(tries, 4 * len(items).bit_length())
    while groups and tries > 0:
        _, start, stop = heapq.heappop(groups)
        while stop - start > 1:  # down to one item, leaving the weaker halves for later
            middle, tries = (start + stop) // 2, tries - 2
            sizes = {part: effect(items[part[0] : part[1]]) for part in ((start, middle), (middle, stop))}
            weaker, (start, stop) = sorted(sizes, key=lambda part: abs(sizes[part]))
            heapq.heappush(groups, (-abs(sizes[weaker]), *weaker))
        tries -= 1
        yield items[start], effect([items[start]])


def margin(task: str, outputs: Tensor, index: int) -> float:
    """Of one row's outputs, the log-odds of a class or label, or a value."""
    if task in ("multilabel", "regression"):
        return float(outputs[index])
    return float(outputs[index] - outputs[torch.arange(len(outputs)) != index].logsumexp(0))


@dataclass(frozen=True)
class Case:
    """One prediction: the output ``index`` of a ``row`` of small data, whose ``labels`` lack that row's own."""

    pipeline: Pipeline
    data: Dataset
    labels: Tensor | None
    row: int
    index: int

    def value(self) -> float:
        data, wanted = self.data, torch.arange(len(self.data.labels)) == self.row
        found = self.pipeline.infer_prepared(
            data.graph, lambda: self.pipeline.inputs(data.graph, data), self.labels, wanted
        )
        return margin(data.task, found.outputs[self.row], self.index)

    def effects(self, columns: Columns, edge_columns: Columns | None) -> Iterator[Effect]:
        """Of everything near the row, one thing at a time."""
        before = self.value()
        for kind, items, without, tries in self._removals(columns, edge_columns):
            found = strongest(items, lambda some, without=without: before - without(some).value(), tries)  # type: ignore[misc]
            yield from (Effect(kind, item, size) for item, size in found)

    def _with(self, **fields: Any) -> "Case":
        return replace(self, data=replace(self.data, **fields))

    def _removals(self, columns: Columns, edge_columns: Columns | None) -> Iterator[tuple[str, list[Any], Any, int]]:
        data, x, (source, target) = self.data, self.data.features, self.data.graph.edges()
        own = (torch.arange(len(x)) == self.row) | (data.level == "graph")
        touching, leaders = own[source] | own[target], _leaders(data)
        near = own.index_fill(0, torch.cat([source[touching], target[touching]]), True)
        for kind, rows in (("column", own.nonzero()[:, 0]), ("column of neighbours", (near & ~own).nonzero()[:, 0])):

            def without(names: Sequence[str], rows: Tensor = rows) -> Case:
                return self._with(features=columns.without(x, rows, names))

            yield kind, columns.unusual(x[rows]), without, _TRIES if kind == "column" else _FAR_TRIES
        if edge_columns is not None and (values := data.edge_features) is not None:

            def without_on_edges(names: Sequence[str]) -> Case:
                return self._with(edge_features=edge_columns.without(values, torch.arange(len(values)), names))

            yield "edge column", edge_columns.unusual(values), without_on_edges, _FAR_TRIES

        def without_edges(groups: Sequence[tuple[int, ...]]) -> Case:
            kept = ~torch.isin(leaders, torch.tensor([edge for group in groups for edge in group]))
            return replace(self, data=data.keep_edges(kept.nonzero()[:, 0]))

        for mask, tries in ((touching, _TRIES), ((near[source] | near[target]) & ~touching, _FAR_TRIES)):
            yield "edge", [(edge,) for edge in leaders[mask].unique().tolist()], without_edges, tries
        pairs, codes = defaultdict(list), pair_codes(data.graph, data.directed)
        for edge in leaders[touching].unique().tolist():
            pairs[int(codes[edge])].append(edge)
        yield "edges", [tuple(each) for each in pairs.values() if len(each) > 1], without_edges, _FAR_TRIES
        sides = {"in-edges": own[target], "out-edges": own[source]} if data.directed else {"edges": touching}
        for name, mask in sides.items() if data.level == "node" else ():
            if len(edges := leaders[mask].unique()) > 1:
                yield f"all {name}", [tuple(edges.tolist())], without_edges, 1
        if data.level == "graph" and not data.featureless:

            def without_nodes(nodes: Sequence[int]) -> Case:
                return self._with(features=columns.without(x, torch.tensor(nodes), list(columns.places)))

            yield "node", list(range(len(x))), without_nodes, _TRIES
        if (labels := self.labels) is not None:

            def without_labels(nodes: Sequence[int]) -> Case:
                shown = is_labelled(labels).index_fill(0, torch.tensor(nodes), False)
                return replace(self, labels=only_rows(labels, shown))

            for mask, tries in ((near, _TRIES), (~near, _FAR_TRIES)):
                yield "label", (mask & is_labelled(labels)).nonzero()[:, 0].tolist(), without_labels, tries


def _leaders(data: Dataset) -> Tensor:
    """For each stored edge, the first of those that are one with it: its reverse, and repeats that do not count."""
    same = pair_codes(data.graph, data.directed).unique(return_inverse=True)[1].numpy()
    if data.edge_features is not None:
        repeats = pair_codes(data.graph, directed=True).unique(return_inverse=True)[1].numpy()
        same = same * len(same) + ranks_within(repeats, np.arange(len(repeats)))
    _, first, groups = np.unique(same, return_index=True, return_inverse=True)
    return torch.from_numpy(first[groups])
