"""One training loop for every task."""

import contextlib
import copy
import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.devices import device_of, in_precision
from dgl_gt._runtime.jit import clock
from dgl_gt.data.dataset import Dataset
from dgl_gt.features.inputs import optional
from dgl_gt.features.projection import Member
from dgl_gt.tasks import metrics, task_of
from dgl_gt.training.averaging import WeightAverage
from dgl_gt.training.optimizers import AdamW, Muon, is_square


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to optimise. The learning rate warms up, and then falls along a cosine unless the weights are averaged.

    Attributes:
        optimizer: ``muon`` gives the square matrices to Muon, and the rest to AdamW.
        average_weights: validate and keep a running average of the weights.
        batch_size: graphs a step. A node-level epoch is one step on the whole training graph.
        validate_every: epochs between validations.
        tolerance: validation scores within this share of the best so far tie. Of ties, the lower loss wins.
        patience: stop once this many epochs bring no better validation result; None never stops early.
        class_weights: train the outputs to weigh all classes equally. Adding ``prior_logits`` calibrates them.
    """

    epochs: int = 200
    lr: float = 3e-3
    weight_decay: float = 0.01
    optimizer: Literal["adamw", "muon"] = "adamw"
    average_weights: bool = False
    batch_size: int = 32
    validate_every: int = 1
    tolerance: float = 0.0
    patience: int | None = None
    class_weights: bool = False
    precision: Literal["float32", "bf16"] = "float32"

    def __post_init__(self) -> None:
        check_counts(epochs=self.epochs, batch_size=self.batch_size, validate_every=self.validate_every)
        check_counts(patience=1 if self.patience is None else self.patience)
        if not 0 <= self.tolerance <= 1:
            raise ValueError(f"tolerance must be a share from 0 to 1, got {self.tolerance}.")
        if not (self.lr > 0 and self.weight_decay >= 0):
            raise ValueError(f"lr must be positive and weight_decay not negative, got {self.lr}, {self.weight_decay}.")

    def rate(self, epoch: int) -> float:
        """The learning rate in an epoch, counted from 1."""
        if self.average_weights:
            return self.lr * min(1.0, epoch / min(10, math.ceil(0.05 * self.epochs)))
        warmup = min(1.0, epoch / math.ceil(0.05 * self.epochs))
        return self.lr * warmup * math.cos(math.pi / 2 * (epoch - 1) / self.epochs) ** 2


class Validation(NamedTuple):
    """A score, None where the metric is undefined, and the loss that breaks its ties."""

    score: float | None
    loss: float


@dataclass
class History:
    """The course of a run so far. ``train_seconds`` leaves out ``eval_seconds``, and both leave out compiling."""

    epoch: int = 0
    best_epoch: int = 0
    best: Validation | None = None
    losses: list[float] = field(default_factory=list)
    validations: dict[int, Validation] = field(default_factory=dict)  # by epoch
    train_seconds: float = 0.0
    eval_seconds: float = 0.0


def _optimizers(parameters: list[Tensor], schedule: Schedule) -> tuple[Muon, AdamW]:
    squares = [each for each in parameters if schedule.optimizer == "muon" and is_square(each)]
    others = [each for each in parameters if schedule.optimizer != "muon" or not is_square(each)]
    return Muon(squares, schedule.weight_decay), AdamW(others, schedule.weight_decay)


def fit(
    model: nn.Module,
    data: Dataset,
    validate: Callable[[], Validation],
    schedule: Schedule,
    on_epoch: Callable[[History], None] = lambda _: None,
    epochs: Iterator[Iterable[tuple[Any, Any, Tensor | None, Tensor]]] | None = None,
) -> History:
    """Train on the labelled rows of ``data``, on the model's device and with torch's global generator.

    However it ends, also by an error or an interrupt, the model is left in ``eval()`` with its best validated weights.
    It gets the data's edge features as a third argument if it has an attribute ``edge_feats`` above 0.

    Args:
        epochs: each epoch's batches, in place of the task's own of ``data``.
    """
    device, history, best_weights = device_of(model), History(), None
    if not data.labelled.any():
        raise ValueError(f"none of the {len(data.labels):,} training {data.level}s has a label. Use a larger fraction.")
    edges = data.edge_features if getattr(model, "edge_feats", 0) else None
    edges = None if edges is None else edges.to(device)
    task = task_of(replace(data, features=data.features.to(device), edge_features=edges, labels=data.labels.to(device)))
    prior = metrics.prior_logits(data).to(device) if schedule.class_weights else 0
    parameters: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizers = _optimizers(parameters, schedule)
    average = WeightAverage(parameters if schedule.average_weights else [])
    sign = 1 if metrics.higher_is_better(data.metric) else -1

    def merit(result: Validation) -> float:
        return -math.inf if result.score is None or math.isnan(result.score) else sign * result.score

    def is_best(result: Validation, best: Validation) -> bool:
        top = max(map(merit, history.validations.values()))
        least = top - schedule.tolerance * abs(top) if math.isfinite(top) else top
        return merit(result) >= least and (merit(best) < least or result.loss < best.loss)

    def step(epoch: int, graph: Any, features: Any, edges: Tensor | None, labels: Tensor) -> float:
        with in_precision(schedule.precision, device):
            outputs = model(graph, features, *optional(edges))
        if outputs.shape != (len(labels), data.num_classes):
            expected = [len(labels), data.num_classes]
            raise ValueError(f"the model must give {expected}, a row a {data.level}, got {list(outputs.shape)}.")
        loss = task.loss(outputs + prior, labels)
        for parameter in parameters:
            parameter.grad = None
        (loss + model.penalty() if isinstance(model, Member) else loss).backward()
        if not math.isfinite(loss.item() + nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True).item()):
            raise FloatingPointError(
                f"the loss or its gradient is not finite in epoch {epoch} (loss {loss.item():g}). "
                f"Lower lr (now {schedule.lr:g}), and check features, labels and edge weights for extreme values."
            )
        for optimizer in optimizers:
            optimizer.step(schedule.rate(epoch))
        average.update()
        return loss.item()

    try:
        for epoch in range(1, schedule.epochs + 1):
            start, batches = clock(), task.batches(schedule.batch_size) if epochs is None else next(epochs)
            model.train()
            history.losses.append(statistics.fmean(step(epoch, *batch) for batch in batches))
            history.epoch, trained = epoch, clock()
            history.train_seconds += trained - start
            due = epoch % schedule.validate_every == 0 or epoch == schedule.epochs
            with average.in_place() if due else contextlib.nullcontext():
                if due:
                    model.eval()
                    result = history.validations[epoch] = validate()
                    if not math.isfinite(result.loss):
                        raise FloatingPointError(f"the validation loss is not finite in epoch {epoch}. Lower lr.")
                    if history.best is None or is_best(result, history.best):
                        best_weights = copy.deepcopy(model.state_dict())
                        history.best, history.best_epoch = result, epoch
                    history.eval_seconds += clock() - trained
                on_epoch(history)
            if due and schedule.patience is not None and epoch - history.best_epoch >= schedule.patience:
                break
    finally:
        if best_weights is not None:
            model.load_state_dict(best_weights)
        model.zero_grad()
        model.eval()
    return history
