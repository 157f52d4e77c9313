"""The kernels compile for an H100, which takes no GPU. The interpreter accepts code that the compiler rejects."""

import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from dgl_gt.ops.cuda import attention, propagate, rowwise  # noqa: E402
from dgl_gt.ops.operands import Csr, Scoring  # noqa: E402

# Where Triton ships two assemblers, the one with the longer name is the newer.
PTXAS = max(Path(triton.__file__).parent.glob("backends/nvidia/bin/ptxas*"), default=None)

pytestmark = [
    pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="the interpreter compiles nothing"),
    pytest.mark.skipif(torch.cuda.is_available(), reason="test_kernels.py compiles for the device itself"),
    pytest.mark.skipif(PTXAS is None, reason="needs Triton's NVIDIA backend"),
]


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Turn each launch into ``triton.compile`` for sm_90, specialised as that launch would be. Collect the results."""
    h100 = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    kernels = []
    run = triton.JITFunction.run

    def compile_only(kernel, *args, **kwargs):
        kernels.append(run(kernel, *args, **kwargs | {"warmup": True}))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=h100))
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    return kernels


def one_hub():
    return torch.tensor([0, 100]), torch.zeros(100, dtype=torch.int32)


def assert_no_spills(kernels, folder):
    for kernel in kernels:
        source = folder / "kernel.ptx"
        source.write_text(kernel.asm["ptx"])
        command = [PTXAS, "-v", "--gpu-name=sm_90a", source, "-o", folder / "kernel.cubin"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report


@pytest.mark.parametrize(
    ("heads", "head_dim", "dtype", "num_kinds", "dropout"),
    [
        (8, 16, torch.float32, 0, 0.0),
        (8, 16, torch.bfloat16, 5, 0.1),
        (8, 16, torch.bfloat16, 4, 0.0),
        (4, 16, torch.float32, 4, 0.0),
        (4, 16, torch.float16, 0, 0.1),
        (3, 7, torch.float32, 5, 0.1),
        (1, 1, torch.float32, 1, 0.0),  # Triton turns arguments that equal one into constants
    ],
    ids=str,
)
def test_attention_compiles(compiled, tmp_path, heads, head_dim, dtype, num_kinds, dropout):
    x = torch.zeros(1, heads, head_dim, dtype=dtype)
    pattern = *one_hub(), torch.zeros(100, dtype=torch.uint8) if num_kinds else None
    options = torch.ones(num_kinds, heads, head_dim) if num_kinds else None, 5.0, dropout, torch.tensor([0])
    out, lse = attention.forward(x, x, x, Csr(*pattern), Scoring(*options))
    attention.backward(x, out, lse, x, x, x, Csr(*pattern), Csr(*pattern), Scoring(*options))
    distinct = {kernel.hash: kernel for kernel in compiled}.values()
    assert len(distinct) == 5  # three passes and two kinds of merge
    assert not any("tt.atomic" in kernel.asm["ttir"] for kernel in distinct)
    if head_dim == 16:  # for some other shapes ptxas chooses to spill a few bytes
        assert_no_spills(distinct, tmp_path)


@pytest.mark.parametrize(("heads", "edge_width", "has_bias"), [(8, 4, False), (4, 9, True)])
def test_attention_with_edge_features_compiles(compiled, tmp_path, heads, edge_width, has_bias):
    x, pattern = torch.zeros(1, heads, 16), Csr(*one_hub(), None, torch.arange(100).int())
    bias, edges = torch.zeros(100, heads) if has_bias else None, torch.zeros(100, edge_width)
    scoring = Scoring(None, 5.0, 0.0, torch.tensor([0]), bias, edges, torch.zeros(2, edge_width, heads, 16))
    attention.backward(x, *attention.forward(x, x, x, pattern, scoring), x, x, x, pattern, pattern, scoring)
    distinct = {kernel.hash: kernel for kernel in compiled}.values()
    assert len(distinct) == 7  # the merges come in two widths
    assert not any("tt.atomic" in kernel.asm["ttir"] for kernel in distinct)
    assert_no_spills(distinct, tmp_path)


@pytest.mark.parametrize(
    ("width", "dtype", "weighted"),
    [(128, torch.bfloat16, True), (150, torch.float16, False), (1, torch.float32, True)],
    ids=str,
)
def test_propagate_compiles(compiled, tmp_path, width, dtype, weighted):
    x, factors = torch.zeros(1, width, dtype=dtype), [torch.ones(100) if weighted else None] * 3
    propagate.forward(x, x if weighted else None, *one_hub(), *factors)
    assert len(compiled) == 2
    assert_no_spills(compiled, tmp_path)


@pytest.mark.parametrize(("width", "has_norm", "dropout"), [(64, True, 0.1), (100, True, 0.0), (1, False, 0.1)])
def test_rowwise_compiles(compiled, tmp_path, width, has_norm, dropout):
    x = torch.zeros(3, width, requires_grad=True)
    rowwise.Rowwise.apply(x, *[torch.ones(width) if has_norm else None] * 2, True, dropout, x).sum().backward()
    assert len(compiled) == 2
    assert_no_spills(compiled, tmp_path)
