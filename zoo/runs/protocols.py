"""The two protocols: which graph a model is trained on, and which it is validated and tested on.

- ``paper``: each part of the split is a graph of its own, and training sees nothing of the others.
- ``full``: training takes a sample of the training nodes, and scores come from the whole graph.

Under both, a part sees nothing that came after its last row, and no link of a later part: see ``Protocol.view``.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dgl_gt import Dataset, DGLGraph, Split, dgl
from dgl_gt.data.dataset import only_rows
from dgl_gt.data.strata import generator
from dgl_gt.graph.build import edge_subgraph
from dgl_gt.graph.structure import structure_of
from dgl_gt.ops import propagate
from dgl_gt.sampling import EdgesAt, sample_nodes, with_neighbors
from dgl_gt.splits import make_split
from dgl_gt.tasks import task_of
from zoo.runs.defaults import is_cheap
from zoo.runs.settings import Settings

_NEIGHBORS = 20_000  # unlabelled ones that may join a sample, or as many as it has nodes
_VALIDATED_ROWS = 10_000
FANOUT, VALIDATED_FANOUT = 3, 32  # the edges a node, and a direction, that a graph of neighbours keeps


@dataclass(frozen=True, eq=False)
class Selection:
    """Indices into a data set: the ascending ``nodes`` that form a graph, and the ``rows`` whose labels count.

    In a graph-level set ``rows`` are the ascending graphs, and ``nodes`` lie in them.
    """

    nodes: Tensor
    rows: Tensor
    graph: DGLGraph | None = None  # on those nodes, unless it has all edges among them

    def cut(self, data: Dataset) -> Dataset:
        """The selected graph, with all other labels hidden."""
        if self.graph is None:
            return task_of(data).cut(self.nodes, self.rows)
        return data.on_subgraph(self.graph, self.nodes, only_rows(data.labels, self.rows)[self.nodes])


class Protocol:
    """The selections of one run. They depend on the graph, the split and the seed, so all models get the same."""

    def __init__(self, data: Dataset, settings: Settings, split: Split | None = None) -> None:
        self.data = replace(data, features=torch.empty(len(data.features), 0), edge_features=None)
        self.settings, self.task, self._given = settings, task_of(self.data), split
        self.notes: list[str] = []
        self._on_whole_graph = settings.protocol == "full" and self.task.one_graph  # where scores come from
        self._among_others = self._on_whole_graph and self.task.labels_nodes  # unlabelled nodes may join a sample

    @functools.cached_property
    def split(self) -> Split:
        """The given split, or else the one that the settings name, with a validation part."""
        data, seed = self.data, self.settings.seed
        split = self._given or make_split(data, self.settings.split, seed)
        if not len(split.val) and len(split.train) > 1:
            train = split.train[generator(seed, "validation").permutation(len(split.train))]
            if data.dated:
                train = train[self.task.row_times()[train].argsort(descending=True, stable=True)]
            held = max(1, len(train) // 5)
            split = Split(train[held:], train[:held], split.test)
            self.notes.append("The split has no validation part, so a fifth of its training part validates.")
        if not len(split.train):
            raise ValueError(
                "the split's training part is empty. Mark some rows as train, or use the split 'stratified'."
            )
        if not len(split.test):
            self.notes.append("The split has no test part, so there is no test score.")
        rows = torch.cat([split.train, split.val, split.test])
        if not 0 <= int(rows.min()) <= int(rows.max()) < len(data.labels):
            raise ValueError(f"the split's indices must lie in 0..{len(data.labels) - 1}.")
        if int(torch.bincount(rows).max()) > 1:
            raise ValueError(f"the split's parts must not overlap, but {len(rows) - len(rows.unique())} rows repeat.")
        return self.task.whole_groups(split)

    def view(self, rows: Tensor, *later: Tensor) -> "Protocol":
        """The protocol on what the part with these rows may see of the graph. Often that is all, and this one."""
        masks = self.task.visible(rows, torch.cat([rows[:0], *later]))
        return self if masks is None or all(mask.all() for mask in masks) else _View(self, *masks)

    @functools.cached_property
    def in_training(self) -> "Protocol":
        return self.view(self.split.train, self.split.val, self.split.test)

    @functools.cached_property
    def in_validation(self) -> "Protocol":
        return self.view(self.split.val, self.split.test)

    def seen(self, data: Dataset) -> Dataset:
        """What this view has of the whole data."""
        return data

    def origin(self, nodes: Tensor) -> tuple[Tensor, Tensor | None]:
        """Where these nodes of this view lie in the whole graph, and where its edges do, unless it has all."""
        return nodes, None

    def renumbered(self, rows: Tensor) -> Tensor:
        """Those of the whole data's rows that this view has, by their places in it."""
        return rows

    def _sample(self, rows: Tensor, sampler: str, fraction: float | None, num_nodes: int | None = None) -> Selection:
        rows, seed, cap = rows.sort().values, self.settings.seed, self.settings.max_part_nodes
        if self.task.labels_nodes and cap is not None:
            rows = rows[sample_nodes(self.data.take(rows), num_nodes=cap, seed=seed + 1)]
        nodes = self.task.nodes_of(rows)
        if fraction != 1:
            part = self.data.take(rows)
            nodes = nodes[sample_nodes(part, fraction=fraction, num_nodes=num_nodes, sampler=sampler, seed=seed)]
        return Selection(nodes, self.task.rows_among(nodes, rows))

    def _like_training(self, rows: Tensor) -> Selection:
        size = self.settings.num_nodes
        return self._sample(rows, self.settings.sampler, self.settings.fraction if size is None else None, size)

    def sample(self) -> Selection:
        """The training sample."""
        return self._like_training(self.split.train)

    def fitting_nodes(self, sample: Selection) -> Tensor:
        """The nodes that the features' encoding is fitted on.

        Under ``full`` a model also reads unlabelled nodes, which may have columns of their own. So some of those join
        the sample: its neighbours, and others at random. None is of the validation or test part.
        """
        if not self._among_others:
            return sample.nodes
        free = self._unlabelled_outside(self.split.val, self.split.test)
        return torch.cat([sample.nodes, self._neighbors(sample, free), self._some(free, sample)]).unique()

    def training(self, sample: Selection) -> Selection:
        """The training graph: the sample, or everything around its labels."""
        if self.settings.train_graph == "whole":
            nodes = torch.arange(len(self.data.features)) if self._on_whole_graph else self.task.nodes_of(sample.rows)
            return Selection(nodes, sample.rows)
        if not self._among_others:
            return sample
        if self.settings.train_graph == "neighbors":
            return self.around(sample.rows)
        # Where few nodes have labels, few edges join them. So neighbours in no part of the split come along.
        free = self._unlabelled_outside(self.split.train, self.split.val, self.split.test)
        return Selection(torch.cat([sample.nodes, self._neighbors(sample, free)]).sort().values, sample.rows)

    def around(self, rows: Tensor, fanout: int = FANOUT, among: Sequence[EdgesAt] | None = None) -> Selection:
        """These rows with a few of their edges each, which the rows and the seed decide."""
        rng = generator(self.settings.seed + int(rows.sum()), "fanout")
        graph, nodes = with_neighbors(self.data, rows, fanout, rng, among)
        return Selection(nodes, rows, graph)

    def known_labels(self, data: Dataset) -> Tensor:
        """The labels that may be inputs: all of the training part's."""
        return only_rows(data.labels, self.split.train)

    def _unlabelled_outside(self, *parts: Tensor) -> Tensor:
        return (~self.data.labelled).index_fill(0, torch.cat(parts), False)

    def _neighbors(self, sample: Selection, among: Tensor) -> Tensor:
        if among.any():
            chosen = torch.zeros(len(among)).index_fill(0, sample.nodes, 1)
            among = among & (propagate(structure_of(self.data.graph).adjacency("undirected"), chosen) > 0)
        return self._some(among, sample)

    def _some(self, among: Tensor, sample: Selection) -> Tensor:
        nodes = among.nonzero()[:, 0]
        order = generator(self.settings.seed, "neighbors").permutation(len(nodes))
        return nodes[order[: max(len(sample.nodes), _NEIGHBORS)]]

    def validation(self) -> Selection:
        """What epochs are chosen on: under ``paper`` at the training fraction, and of a large graph a part."""
        if self.settings.protocol == "paper":
            return self._like_training(self.split.val)
        is_sampled = self.settings.train_graph != "whole" and self.settings.input_width
        if is_sampled and self._among_others and not is_cheap(self.data):
            rows = self.split.val[self.data.labelled[self.split.val]]
            order = generator(self.settings.seed, "validation").permutation(len(rows))
            return self.around(rows[order[:_VALIDATED_ROWS]], VALIDATED_FANOUT)
        return self.scored(self.split.val)

    def trained(self) -> Dataset:
        """The training graph, without features."""
        past = self.in_training
        return past.training(past.sample()).cut(past.data)

    def tested(
        self, data: Dataset, fraction: float = 1.0, known: Tensor | None = None, rows: Tensor | None = None
    ) -> tuple[Dataset, Tensor | None]:
        """The data on which the test part or other ``rows`` are scored, and its share of the ``known`` labels.

        Below a ``fraction`` of 1 it is a uniform sample of that part, or under ``full`` of the whole graph.
        """
        if not len(rows := self.split.test if rows is None else rows):
            raise ValueError("the split has no test part. Mark some rows as test, or evaluate the part 'all'.")
        view = self.view(rows)
        chosen = view.scored(view.renumbered(rows), fraction)
        return chosen.cut(view.seen(data)), None if known is None else known[view.origin(chosen.nodes)[0]]

    def scored(self, rows: Tensor, fraction: float = 1.0) -> Selection:
        """The graph on which these rows are scored."""
        if self._on_whole_graph:
            return Selection(sample_nodes(self.data, fraction=fraction, seed=self.settings.seed + 1), rows)
        return self._sample(rows, "uniform", fraction)


class _View(Protocol):
    """A protocol on some of another's nodes and edges."""

    def __init__(self, whole: Protocol, nodes: Tensor, edges: Tensor) -> None:
        self._whole = whole
        self._graph, self._nodes = edge_subgraph(whole.data.graph, edges.nonzero()[:, 0], nodes.nonzero()[:, 0])
        rows = nodes if whole.task.labels_nodes else edges
        self._places = (rows.cumsum(0) - 1).where(rows, -1)
        super().__init__(self.seen(whole.data), whole.settings)

    @functools.cached_property
    def split(self) -> Split:
        return Split(*map(self.renumbered, vars(self._whole.split).values()))

    def seen(self, data: Dataset) -> Dataset:
        return data.on_subgraph(self._graph, self._nodes)

    def origin(self, nodes: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._nodes[nodes], self._graph.edata[dgl.EID]

    def renumbered(self, rows: Tensor) -> Tensor:
        return (places := self._places[rows])[places >= 0]
