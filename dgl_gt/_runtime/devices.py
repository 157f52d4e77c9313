"""Where a model runs, and in what precision."""

import contextlib
import importlib
import itertools

import torch
from torch import nn

from dgl_gt._runtime.checks import check_choice

PRECISIONS = ("float32", "bf16")


def resolve_device(name: str | torch.device) -> torch.device:
    """The device of that name. One that is missing is an error: nothing falls back to the CPU."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"unknown device {name!r}. Choose from: cpu, cuda, cuda:N.") from None
    check_choice("device", device.type, ("cpu", "cuda"))
    if device.type == "cpu":
        return torch.device("cpu")
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device {device} is missing: torch {torch.__version__} sees {count} GPUs. Use cpu.")
    check_triton()
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def check_triton() -> None:
    """Refuse to run on a GPU without the compiler of its kernels."""
    try:
        importlib.import_module("triton")
    except ImportError as error:
        raise ValueError(
            f"the GPU kernels need Triton, which cannot be imported ({error}). Run `pip install triton` (on Windows, "
            "triton-windows), or use the device cpu."
        ) from None


def device_of(model: nn.Module) -> torch.device:
    """The device of a model's weights."""
    return next((x.device for x in itertools.chain(model.parameters(), model.buffers())), torch.device("cpu"))


def in_precision(precision: str, device: torch.device) -> contextlib.AbstractContextManager[object]:
    """With ``"bf16"``, autocast: products in bfloat16; weights, sums and norms in float32."""
    check_choice("precision", precision, PRECISIONS)
    return torch.autocast(device.type, torch.bfloat16) if precision == "bf16" else contextlib.nullcontext()
