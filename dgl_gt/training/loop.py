"""One training loop for every task."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import torch
from torch import nn

from dgl_gt._runtime.checks import check_counts
from dgl_gt._runtime.devices import device_of, in_precision
from dgl_gt._runtime.jit import clock
from dgl_gt.data.dataset import Dataset
from dgl_gt.tasks import metrics, task_of


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to optimise, with AdamW and a learning rate that warms up and then falls along a cosine.

    Attributes:
        batch_size: graphs a step. A node-level epoch is one step on the whole training graph.
        validate_every: epochs between validations.
        patience: stop once this many epochs bring no better validation score; None never stops early.
        class_weights: train the outputs to weigh all classes equally. Adding ``prior_logits`` calibrates them.
    """

    epochs: int = 200
    lr: float = 3e-3
    weight_decay: float = 0.01
    batch_size: int = 32
    validate_every: int = 1
    patience: int | None = None
    class_weights: bool = False
    precision: Literal["float32", "bf16"] = "float32"

    def __post_init__(self) -> None:
        check_counts(epochs=self.epochs, batch_size=self.batch_size, validate_every=self.validate_every)
        check_counts(patience=1 if self.patience is None else self.patience)
        if not (self.lr > 0 and self.weight_decay >= 0):
            raise ValueError(f"lr must be positive and weight_decay not negative, got {self.lr}, {self.weight_decay}.")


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


def fit(
    model: nn.Module,
    data: Dataset,
    validate: Callable[[], Validation],
    schedule: Schedule,
    on_epoch: Callable[[History], None] = lambda _: None,
) -> History:
    """Train on the labelled rows of ``data``, on the model's device and with torch's global generator.

    However it ends, also by an error or an interrupt, the model is left in ``eval()`` with its best validated weights.
    """
    device, history, best_weights = device_of(model), History(), None
    if not data.labelled.any():
        raise ValueError(f"none of the {len(data.labels):,} training {data.level}s has a label. Use a larger fraction.")
    task = task_of(replace(data, features=data.features.to(device), labels=data.labels.to(device)))
    prior = metrics.prior_logits(data).to(device) if schedule.class_weights else 0
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, schedule.lr, weight_decay=schedule.weight_decay, fused=True)
    sign = 1 if metrics.higher_is_better(data.metric) else -1

    def rank(result: Validation) -> tuple[float, float]:
        return -math.inf if result.score is None or math.isnan(result.score) else sign * result.score, -result.loss

    def train_epoch(epoch: int) -> float:
        warmup = min(1.0, epoch / math.ceil(0.05 * schedule.epochs))
        optimizer.param_groups[0]["lr"] = (
            schedule.lr * warmup * math.cos(math.pi / 2 * (epoch - 1) / schedule.epochs) ** 2
        )
        losses = []
        model.train()
        for graph, features, labels in task.batches(schedule.batch_size):
            with in_precision(schedule.precision, device):
                outputs = model(graph, features)
            if outputs.shape != (len(labels), data.num_classes):
                expected = [len(labels), data.num_classes]
                raise ValueError(f"the model must give {expected}, a row a {data.level}, got {list(outputs.shape)}.")
            loss = task.loss(outputs + prior, labels)
            optimizer.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            losses.append(loss.item())
            if not math.isfinite(losses[-1] + norm.item()):
                raise FloatingPointError(
                    f"the loss or its gradient is not finite in epoch {epoch} (loss {losses[-1]:g}). "
                    f"Lower lr (now {schedule.lr:g}), and check features, labels and edge weights for extreme values."
                )
            optimizer.step()
        return sum(losses) / len(losses)

    try:
        for epoch in range(1, schedule.epochs + 1):
            start = clock()
            history.losses.append(train_epoch(epoch))
            history.epoch, trained = epoch, clock()
            history.train_seconds += trained - start
            due = epoch % schedule.validate_every == 0 or epoch == schedule.epochs
            if due:
                model.eval()
                result = history.validations[epoch] = validate()
                if not math.isfinite(result.loss):
                    raise FloatingPointError(f"the validation loss is not finite in epoch {epoch}. Lower lr.")
                if history.best is None or rank(result) > rank(history.best):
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
