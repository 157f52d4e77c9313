"""The steps of a run's members: whose labels each hides, and the graph that it is taken on."""

import functools
import math
from typing import Any

from torch import Tensor

from dgl_gt import Dataset
from dgl_gt.data.strata import generator
from dgl_gt.features.projection import Kind
from dgl_gt.sampling import edges_at
from dgl_gt.training.hidden_labels import FOLDS, hidden_sets
from zoo.runs.protocols import Protocol, Selection

# In the units of ``_label_work``: up to which there are many hidden sets, and up to which there are ridge regressions.
_MANY_SETS, _RIDGES = 3e6, 5e7
_MANY_LABELS = 0.2  # of the nodes, from which a short diffusion reaches enough of them
_MOST_RANK, _LEAST_RANK = 48, 16
STEP_ROWS = 2400  # the most labelled rows of a step on a graph of neighbours

Plan = list[tuple[Tensor, list[Selection]]]
"""Sets of rows that are hidden together, each with the graphs of its steps."""


def _label_work(data: Dataset, rank: int) -> int:
    """What one set of label columns costs, in messages."""
    return (data.graph.num_edges() * (1 + data.directed) + 4 * data.graph.num_nodes()) * (rank + 1)


def label_form(data: Dataset, in_feats: int = 0) -> dict[str, Any]:
    """The options of ``KnownLabels``. Where they cost much, a graph does without the votes that add least."""
    rank = min(data.num_classes, _MOST_RANK if _label_work(data, _MOST_RANK) <= _RIDGES else _LEAST_RANK)
    cheap, many = _label_work(data, rank) <= _RIDGES, bool(data.labelled.float().mean() >= _MANY_LABELS)
    steps = 4 if many and not cheap else 10
    return {"rank": rank, "directed": data.directed, "ridges": cheap, "in_feats": in_feats, "steps": steps}


def in_steps(rows: Tensor) -> list[Tensor]:
    """The rows, dealt out evenly to as few steps as hold them."""
    count = math.ceil(len(rows) / STEP_ROWS)
    return [rows[first::count].contiguous() for first in range(count)]


def plan_steps(protocol: Protocol, trained: Selection) -> dict[Kind, Plan]:
    """For the members that read known labels, if there are any, and for those that read none."""
    data, settings = protocol.data, protocol.settings
    rows, by_neighbors = trained.rows[data.labelled[trained.rows]], settings.train_graph == "neighbors"
    times = protocol.task.row_times()[rows] if settings.split == "time" else None
    most = hidden_sets(rows, 8 * FOLDS, generator(settings.seed, "hidden"), times)
    edges = edges_at(data, rows) if by_neighbors else None

    @functools.cache
    def graphs(number: int) -> list[Selection]:
        if not by_neighbors:
            return [Selection(trained.nodes, most[number], trained.graph)]
        return [protocol.around(each, among=edges) for each in in_steps(most[number])]

    def plan(rank: int) -> Plan:
        work = _label_work(data, rank)
        count = FOLDS * (8 if work <= _MANY_SETS else 2 if work <= _RIDGES else 1)
        return [(most[number], graphs(number)) for number in range(count)]

    without = plan(1) if by_neighbors else [(rows, [Selection(trained.nodes, rows, trained.graph)])]
    return {"labels": plan(label_form(data)["rank"]), "graph": without} if settings.known_labels else {"graph": without}
