"""Dividing the nodes or links of a graph, or the graphs of a set, into training, validation and test parts."""

import re
from dataclasses import replace

import numpy as np
import torch

from dgl_gt.data.dataset import Dataset, Split
from dgl_gt.data.strata import generator, ranks_within, strata_of
from dgl_gt.tasks import task_of
from dgl_gt.tasks.links import LinkTask

SPLITS = ("random", "stratified", "time", "official", "official:K", "kfold:K", "kfold:K/N")
_TRAIN, _VAL, _TEST, _NO_PART = range(4)


def make_split(data: Dataset, split: str = "random", seed: int = 0) -> Split:
    """Split the rows of ``data.labels``. ``K`` counts from 0.

    - ``random``: 50/25/25 of all rows, labelled or not. It depends on the seed and the row count alone.
    - ``stratified``: 50/25/25 of every class. A class's first row trains. Unlabelled rows are in no part.
    - ``time``: the earliest half of the labelled rows, the next quarter and the last. Equal times stay together.
    - ``official``: published split number ``seed % len(data.splits)``; ``official:K``: number K.
    - ``kfold:K``, ``kfold:K/N``: the test part is stratified fold K of N (default 10), and a tenth of the other
      rows validate. Keep the seed fixed over K, so that every labelled row is tested once.

    Links are split 85/5/10, and the two directions of a pair stay together.
    """
    rng, shares = generator(seed, "split"), np.array(task_of(data).shares)
    if data.level == "link" and data.directed and not split.startswith("official"):
        return _directed_links(data, split, seed)
    if official := re.fullmatch(r"official(?::(\d+))?", split):
        return _published(data, None if official[1] is None else int(official[1]), seed)
    if fold := re.fullmatch(r"kfold:(\d+)(?:/(\d+))?", split):
        part = _fold(data, int(fold[1]), int(fold[2] or 10), rng)
    elif split == "time":
        part = _by_time(data, shares)
    elif split == "random" and data.level != "link":
        rows = len(data.labels)
        part = np.digitize(rng.permutation(rows), [rows // 2, rows // 2 + rows // 4])
    elif split in ("random", "stratified"):
        strata = strata_of(data)
        ranks = ranks_within(strata, rng.permutation(len(strata)))
        part = np.where(strata < 0, _NO_PART, shares[ranks % len(shares)])
    else:
        raise ValueError(f"unknown split {split!r}. Choose from: {', '.join(SPLITS)}, where K and N are numbers.")
    train, val, test = (torch.from_numpy(np.flatnonzero(part == which)) for which in (_TRAIN, _VAL, _TEST))
    if not (len(train) and len(val) and len(test)):
        raise ValueError(
            f"{data.name} is too small for the split {split!r}: it gives {len(train)} training, {len(val)} validation "
            f"and {len(test)} test {data.level}s. Every part needs at least one, so label more {data.level}s."
        )
    return Split(train, val, test)


def _directed_links(data: Dataset, split: str, seed: int) -> Split:
    """Split the pairs of nodes. By time, a reply that came after the end of its pair's part is in none."""
    pairs = replace(data, level="node", labels=torch.full((data.graph.num_nodes(),), -1), directed=False).for_links()
    task, parts = LinkTask(data), []
    for rows in vars(make_split(replace(pairs, labels=pairs.labels.minimum(data.labels)), split, seed)).values():
        in_time = split != "time" or (times := task.row_times()) <= times[rows].max()
        parts.append(task.between_ends_of(rows) & data.labelled & in_time)
    return Split(*parts)


def _by_time(data: Dataset, shares: np.ndarray) -> np.ndarray:
    if not data.dated:
        raise ValueError(f"{data.name} has no times to split by. Name their column with --time.")
    times, labelled = task_of(data).row_times().numpy(), data.labelled.numpy()
    distinct, counts = np.unique(times[labelled], return_counts=True)
    if len(distinct) < 3:
        raise ValueError(
            f"the labelled {data.level}s of {data.name} have {len(distinct)} distinct times, and past, validation and "
            "future need three. To cut the data at one date use --as-of, or else choose the split 'stratified'."
        )
    due = np.bincount(shares).cumsum()[:2, None] / len(shares) * counts.sum()
    train, val = np.abs(counts.cumsum() - due).argmin(1)
    train = min(train, len(distinct) - 3)
    ends = distinct[[train, np.clip(val, train + 1, len(distinct) - 2)]]
    return np.where(labelled, np.digitize(times, ends, right=True), _NO_PART)


def _published(data: Dataset, number: int | None, seed: int) -> Split:
    if not data.splits:
        raise ValueError(
            f"{data.name} has no published split, masks or split column. Use the split 'random' or 'stratified'."
        )
    if number is not None and number >= len(data.splits):
        raise ValueError(f"{data.name} has the published splits 0 to {len(data.splits) - 1}, got 'official:{number}'.")
    return data.splits[seed % len(data.splits) if number is None else number]


def _fold(data: Dataset, fold: int, folds: int, rng: np.random.Generator) -> np.ndarray:
    if folds < 2 or fold >= folds:
        raise ValueError(f"'kfold:K/N' needs N of 2 or more and K from 0 to N - 1, got K = {fold} and N = {folds}.")
    strata = strata_of(data)
    rows = np.lexsort((rng.permutation(len(strata)), strata))
    rows = rows[strata[rows] >= 0]  # class after class, so every N-th row is a stratified fold
    tested = np.arange(len(rows)) % folds == fold
    part = np.full(len(strata), _NO_PART)
    part[rows] = np.where(tested, _TEST, _TRAIN)
    part[rows[~tested][::-10]] = _VAL
    return part
