"""Training steps on one graph whose known labels are inputs.

Each step hides the labels of some training rows from the inputs of all nodes, and takes the loss on those rows. Hiding
them only from their own columns would not do: a neighbour's column would hold them, and attention hand them back.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.data.dataset import Task, is_labelled, only_rows
from dgl_gt.features.inputs import Inputs, Streamed
from dgl_gt.features.projection import Projection
from dgl_gt.tasks import metrics

FOLDS = 4
Step = tuple[DGLGraph, Inputs, None, Tensor]  # as a task's batch. The inputs hold the edges' features


def hidden_sets(rows: Tensor, count: int, rng: np.random.Generator, times: Tensor | None = None) -> list[Tensor]:
    """``count`` sets of a quarter of the rows. Every four in a row cover them all.

    Given the rows' ``times``, a set is a stretch of time: when a new row is predicted, its peers have no labels yet.
    """

    def shuffled() -> Tensor:
        if times is None:
            return rows[rng.permutation(len(rows))]
        return rows[times.argsort(stable=True)].roll(int(rng.integers(len(rows))))

    rounds = (shuffled().tensor_split(min(FOLDS, len(rows))) for _ in range(count))
    return [each.sort().values for each in itertools.islice(itertools.chain.from_iterable(rounds), count)]


class Part(NamedTuple):
    """A step's graph, its ascending nodes, its edges' features, and the rows that its loss is taken on."""

    graph: DGLGraph
    nodes: Tensor
    edges: Tensor | None
    rows: Tensor


class Steps:
    """Steps for each set of rows, made when the first is taken and shared by all models that train on them.

    Args:
        labels: of the whole graph, with none outside the training part.
        sets: rows that are hidden together, and the parts that their steps are taken on.
        columns: gives some nodes' label columns from the visible rows, unless the models read no labels.
    """

    def __init__(
        self,
        inputs: Inputs | Streamed,
        labels: Tensor,
        sets: Sequence[tuple[Tensor, Sequence[Part]]],
        columns: Callable[[Tensor, Tensor], Tensor] | None,
    ) -> None:
        @functools.cache
        def steps(index: int) -> list[Step]:
            (hidden, parts), found = sets[index], list[Step]()
            if columns is not None:
                among = torch.cat([part.nodes for part in parts]).unique() if parts[1:] else parts[0].nodes
                known = columns(is_labelled(labels).index_fill(0, hidden, False), among)
            for graph, nodes, edges, rows in parts:
                own = inputs.take(nodes, edges)
                if columns is not None:
                    own = own._replace(known=known[torch.searchsorted(among, nodes)] if parts[1:] else known)
                targets = only_rows(labels[nodes], torch.searchsorted(nodes, rows))
                found.append((graph, own, None, targets.to(own.dense.device)))
            return found

        self.steps, self.count = steps, len(sets)

    def epochs(self) -> Iterator[list[Step]]:
        """Epochs of one step without end. The sets take turns, from one that torch's global generator draws."""
        return map(self._epoch, itertools.count(FOLDS * int(torch.randint(self.count, ()))))

    def _epoch(self, turn: int) -> list[Step]:
        steps = self.steps(turn % self.count)
        return [steps[turn // self.count % len(steps)]]

    def fit_vote(self, projection: Projection, task: Task, offset: Tensor | int) -> Tensor:
        """The weights of the votes alone, by L-BFGS on the first sets' rows. ``offset`` joins the outputs."""
        steps = [step for index in range(min(2 * FOLDS, self.count)) for step in self.steps(index)]
        known = torch.cat([inputs.known[is_labelled(labels)] for _, inputs, _, labels in steps])  # type: ignore[index]
        targets = torch.cat([labels[is_labelled(labels)] for *_, labels in steps])
        linear, known = copy.deepcopy(projection).double(), known.double()  # so that the line search converges
        weights = cast(Tensor, linear.vote)

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            weights.detach().copy_(torch.tensor(point))
            loss = metrics.loss(task, linear.voted(known) + offset, targets) + 2 * weights.square().sum() / len(targets)
            return loss.item(), torch.autograd.grad(loss, weights)[0].cpu().numpy()

        from scipy.optimize import minimize  # torch's L-BFGS would import its compiler

        options = {"maxiter": 40, "maxcor": 40}
        found = minimize(loss_and_gradient, np.zeros(len(weights)), jac=True, method="L-BFGS-B", options=options)
        return torch.tensor(found.x, dtype=torch.float32)
