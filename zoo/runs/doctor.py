"""Whether this installation works."""

import platform

import torch

from dgl_gt._runtime.devices import resolve_device
from dgl_gt._runtime.jit import thread_count
from dgl_gt.graph import make_graph
from dgl_gt.memory import available_bytes, format_bytes
from zoo.models import registry
from zoo.runs.versions import versions

_TOLERANCE = 1e-3


def doctor(device: str = "cpu") -> dict[str, str]:
    """The device and its free memory, after a tiny forward and backward pass has matched the float64 reference."""
    target = resolve_device(device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        graph, x = make_graph(torch.randint(40, (160,)), torch.randint(40, (160,)), 40), torch.randn(40, 8)
        model = registry.build("sgt-rpearl", in_feats=8, out_feats=3, hops=2).eval()
    results = []
    for place, dtype in ((target, torch.float32), (torch.device("cpu"), torch.float64)):
        outputs = model.to(place, dtype)(graph, x.to(place, dtype))
        gradients = torch.autograd.grad(outputs.square().mean(), list(model.parameters()))
        results.append(torch.cat([part.detach().flatten().cpu().double() for part in (outputs, *gradients)]))
    error = float((results[0] - results[1]).abs().max())
    if not error < _TOLERANCE:
        raise FloatingPointError(
            f"the kernels on {target} differ from the reference by {error:.2g}. Versions: {versions()}"
        )
    name = (
        torch.cuda.get_device_name(target)
        if target.type == "cuda"
        else f"{platform.machine()}, {thread_count()} threads"
    )
    return {
        "device": f"{target} ({name}), {format_bytes(available_bytes(target))} free",
        "GPUs": str(torch.cuda.device_count()),
        "forward and backward": f"ok, within {error:.1e} of the float64 reference",
    }
