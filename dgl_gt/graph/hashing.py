"""Randomness that depends only on a seed and a node's key, so that it survives batching, blocking and relabelling."""

import numpy as np
import torch
from torch import Tensor


def mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's step (Steele et al., 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def hash_keys(keys: np.ndarray, seed: int, draws: range) -> np.ndarray:
    """Uniform uint64 ``[N, len(draws)]`` from int64 keys ``[N]``. Saved models depend on these exact values."""
    streams = mix(mix(np.array([seed % 2**64], np.uint64)) + np.array(draws, np.uint64))
    return mix(mix(keys.astype(np.uint64))[:, None] ^ streams)


def keyed_normal(keys: Tensor, seed: int, draws: range) -> Tensor:
    """Standard normal float32 ``[N, len(draws)]``."""
    bits = (hash_keys(keys.numpy(), seed, draws) >> np.uint64(41)).astype(np.float32)
    return torch.from_numpy(bits).add_(0.5).mul_(2.0**-22).sub_(1).erfinv_().mul_(2**0.5)
