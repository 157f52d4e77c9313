"""Repeated edges."""

import numpy as np

MAX_NODES = 2**31 - 1


def merge_edges(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The distinct edges, int64 and ordered by source and then target, each with its largest weight.

    Ids must lie in ``0..MAX_NODES``.
    """
    codes = source.astype(np.int64) << 32
    codes |= target
    if weights is None:
        codes.sort()  # many times faster than np.unique, which hashes
    else:
        order = codes.argsort()
        codes, weights = codes[order], weights[order]
    first = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=first[1:])
    codes = codes[first]
    return (
        codes >> 32,
        codes & (2**32 - 1),
        None if weights is None else np.maximum.reduceat(weights, first.nonzero()[0]),
    )
