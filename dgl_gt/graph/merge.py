"""Repeated edges."""

from collections.abc import Sequence

import numpy as np

MAX_NODES = 2**31 - 1
_AT_ONCE = 2**20  # codes, so that steps need no second array as large as the edges


def codes_of(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """An int64 for each pair of these parts, that sorts by its first id and then its second. Ids fit ``MAX_NODES``."""
    codes, start = np.empty(sum(len(first) for first, _ in parts), np.int64), 0
    for first, second in parts:
        own = codes[start : (start := start + len(first))]
        np.left_shift(first, 32, out=own, dtype=np.int64, casting="unsafe")
        np.bitwise_or(own, second, out=own, dtype=np.int64, casting="unsafe")
    return codes


def merge_codes(
    codes: np.ndarray, weights: np.ndarray | None = None, loops: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """The distinct codes in order, with or without ``loops``, and each one's largest weight. It writes over them."""
    if weights is None:
        codes.sort()  # many times faster than np.unique, which hashes
    else:
        order = codes.argsort()
        codes, weights = codes[order], weights[order]
        weights = np.maximum.reduceat(weights, np.flatnonzero(np.diff(codes, prepend=-1)))
    count, last, proper = 0, -1, [np.empty(0, bool)]
    for start in range(0, len(codes), _AT_ONCE):
        part = codes[start : start + _AT_ONCE]
        part, last = part[np.diff(part, prepend=last) != 0], part[-1]
        if not loops:
            part = part[kept := part >> 32 != seconds_of(part)]
            proper += [] if weights is None else [kept]
        codes[count : (count := count + len(part))] = part
    return codes[:count], weights if weights is None or loops else weights[np.concatenate(proper)]


def seconds_of(codes: np.ndarray) -> np.ndarray:
    """The second id of each code, int32."""
    return codes.astype(np.int32)


def merge_edges(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The distinct edges, int64 and ordered by source and then target, each with its largest weight."""
    codes, weights = merge_codes(codes_of([(source, target)]), weights)
    return codes >> 32, np.bitwise_and(codes, 2**32 - 1, out=codes), weights
