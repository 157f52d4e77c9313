"""Seeded orders within groups of rows, which splits and samples are cut from."""

import zlib

import numpy as np

from dgl_gt.data.dataset import Dataset


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A random stream of its own for each purpose, so that a split and a sample of one seed are independent."""
    if seed < 0:
        raise ValueError(f"seed must be 0 or more, got {seed}.")
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def strata_of(data: Dataset) -> np.ndarray:
    """A group for each row of ``labels``, -1 if unlabelled.

    It is the class; for multi-label data the row's rarest positive label; for regression the first target's quintile.
    """
    labels, labelled = data.labels.cpu().numpy(), data.labelled.cpu().numpy()
    if data.has_classes:
        groups = labels
    elif data.task == "multilabel":
        positive = labels == 1
        by_rarity = positive.sum(0).argsort(kind="stable")
        groups = np.where(positive.any(1), positive[:, by_rarity].argmax(1), data.num_classes)
    else:
        known = np.sort(labels[~np.isnan(labels[:, 0]), 0])
        groups = np.searchsorted(known, labels[:, 0]) * 5 // max(len(known), 1)
    return np.where(labelled, groups, -1)


def ranks_within(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its group (-1 or more) come before it in the permutation ``order``."""
    codes = (groups[order] + 1).astype(np.min_scalar_type(int(groups.max(initial=0)) + 1))  # narrow codes sort by radix
    sizes = np.bincount(codes)
    ranks = np.empty(len(groups), dtype=np.int64)
    ranks[order[codes.argsort(kind="stable")]] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks
