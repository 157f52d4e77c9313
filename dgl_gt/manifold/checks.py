"""What the graph side and the manifold side both ask of their arguments."""

import math

from torch import Tensor

from dgl_gt.memory import available_bytes, format_bytes

TOLERANCE = 1e-7
"""The operator norm of what either side's series leaves out of ``exp(-tL)``. It is float32's precision."""


def check_positive(**values: float) -> None:
    """Refuse options that are not positive, finite numbers."""
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be a positive, finite number, got {value}.")


def check_memory(needed: int, what: str, way_out: str) -> None:
    """Refuse to make ``what`` if its bytes are not free."""
    if needed > (free := available_bytes()):
        raise ValueError(f"{what} would need {format_bytes(needed)}, but {format_bytes(free)} is free. {way_out}")


def check_values(x: Tensor, rows: int) -> None:
    """Refuse a signal's values unless they are floats with a row for each of ``rows`` points."""
    if x.ndim != 2 or len(x) != rows or not x.is_floating_point():
        raise ValueError(
            f"a signal's values must be floats [{rows}, F], a row a point, got {x.dtype} {list(x.shape)}. "
            "Give a single feature the shape [N, 1]."
        )


def check_taps(taps: Tensor, width: int) -> None:
    """Refuse a filter bank that does not read ``width`` features."""
    if taps.ndim != 3 or not len(taps) or taps.shape[1] != width:
        raise ValueError(f"taps must be [K, {width}, F_out] for a signal of {width} features, got {list(taps.shape)}.")


def check_qkv(qkv: Tensor, width: int) -> None:
    """Refuse attention maps that do not act on ``width`` features."""
    if qkv.shape != (3, width, width):
        raise ValueError(f"qkv must be [3, {width}, {width}] for a signal of {width} features, got {list(qkv.shape)}.")
