"""Inputs and surroundings that could crash a kernel or leave it with stale data."""

import dataclasses
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import zoo
from dgl_gt import dgl, ops
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.graph import Pattern, PatternTooLargeError, khop, make_graph, structure_of
from dgl_gt.inference import infer

SMALL_CACHE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
long sysconf(int name) {
    long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");
    return name == _SC_LEVEL3_CACHE_SIZE ? 1L << 20 : real(name);
}
"""
EVERY_MODEL_ON_A_DENSE_GRAPH = """
import torch, zoo
from dgl_gt import dgl
from dgl_gt._runtime.jit import compiles_for
assert not compiles_for("avx512f")
torch.manual_seed(0)
graph, x = dgl.rand_graph(1030, 20_000), torch.randn(1030, 5)
for name in zoo.names():
    model, results = zoo.build(name, in_feats=5, out_feats=3, num_layers=1).eval(), []
    for dtype in (torch.float32, torch.float64):
        out = model.to(dtype)(graph, x.to(dtype))
        gradients = torch.autograd.grad(out.square().mean(), list(model.parameters()))
        results.append(torch.cat([part.flatten().double() for part in (out, *gradients)]))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
"""


def python(code, cwd=None, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux" or os.uname().machine != "x86_64", reason="preloads into x86 Linux")
def test_every_model_with_a_small_cache_and_without_avx512(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = str(tmp_path / "cache.so")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library, "-ldl"]
    subprocess.run(command, input=SMALL_CACHE, text=True, check=True)
    python(EVERY_MODEL_ON_A_DENSE_GRAPH, LD_PRELOAD=library, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")


@pytest.mark.parametrize("bad", [-1, 3, 2**32 + 1])
def test_ids_that_are_no_node_are_refused(bad):
    good, ids, x = torch.tensor([0, 1]), torch.tensor([1, bad]), torch.ones(3, 4, 16)
    for ends in ((good, ids), (ids, good)):
        with pytest.raises(ValueError, match=f"outside 0..2, such as {bad}"):
            Pattern.from_edges(*ends, 3)
    graph = dgl.graph((good, good + 1))
    ops.propagate(graph, x)
    good[1] = bad
    with pytest.raises(ValueError, match="outside"):
        ops.sparse_attention(graph, x, x, x)


@pytest.mark.parametrize(
    ("indptr", "indices", "message"),
    [([0, 1, 2], [0, 2], "outside 0..1"), ([0, 1, 9], [0, 1], "must rise"), ([0, 3, 2], [0, 1], "must rise")],
)
def test_a_pattern_made_by_hand_is_checked(indptr, indices, message):
    with pytest.raises(ValueError, match=message):
        ops.propagate(Pattern(torch.tensor(indptr), torch.tensor(indices).int(), 2), torch.ones(2))


def test_edges_edited_in_place_are_seen():
    source, x = torch.tensor([0, 1]), torch.tensor([1.0, 10, 100])
    graph = dgl.graph((source, torch.tensor([1, 2])))
    assert ops.propagate(graph, x).tolist() == [0, 1, 10]
    source.numpy()[1] = 0
    assert ops.propagate(graph, x).tolist() == [0, 1, 1]


def test_an_edited_pattern_gives_new_sums_and_gradients():
    def sums_and_gradient(pattern):
        y = ops.propagate(pattern, x := torch.tensor([1.0, 10], requires_grad=True))
        return y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()

    pattern = structure_of(make_graph([0], [1], 2)).adjacency("undirected")
    assert sums_and_gradient(pattern) == ([10, 1], [1, 1])
    assert sums_and_gradient(dataclasses.replace(pattern, weights=torch.tensor([2.0, 3]))) == ([20, 3], [3, 2])
    pattern.indices[0] = 0
    assert sums_and_gradient(pattern) == ([1, 1], [2, 0])
    pattern.weights = torch.tensor([2.0, 3])
    assert sums_and_gradient(pattern) == ([2, 3], [5, 0])
    pattern.weights.mul_(2)
    assert sums_and_gradient(pattern) == ([4, 6], [10, 0])


@pytest.mark.needs_dgl
def test_nodes_can_be_removed_after_a_forward_pass():
    graph = dgl.rand_graph(9, 20)
    zoo.build("exphormer", in_feats=1, out_feats=2, readout="sum")(graph, torch.ones(9, 1))
    assert dgl.remove_nodes(graph, [3]).num_nodes() == 8


@pytest.mark.parametrize("cap", [None, 50])
def test_hops_beyond_the_diameter_reach_the_component(cap):
    path = structure_of(make_graph(range(29), range(1, 30), 31))
    assert path.neighborhoods("undirected", 10**30, cap).degrees.tolist() == [30] * 30 + [1]


def test_a_search_in_many_launches_is_the_same_and_is_refused_early(monkeypatch):
    monkeypatch.setattr(khop, "_EDGES_A_LAUNCH", 0)
    path = structure_of(make_graph(range(4999), range(1, 5000), 5000))
    assert path.neighborhoods("in", 2).indices[3:].view(-1, 3).tolist() == [[i, i - 1, i - 2] for i in range(2, 5000)]
    monkeypatch.setattr(khop, "available_bytes", lambda: 10**8)
    with pytest.raises(PatternTooLargeError, match="at least"):
        structure_of(make_graph(range(49_999), range(1, 50_000), 50_000)).neighborhoods("undirected", 10**9)


@pytest.mark.parametrize("name", ["gcn", "sgt-rpearl", "exphormer"])
def test_second_derivatives_match_float64(name, awkward_graph):
    model, graph, results = zoo.build(name, in_feats=4, out_feats=3).eval(), awkward_graph(1100, 3000), []
    features = torch.randn(1100, 4)
    for dtype in (torch.float32, torch.float64):
        x = features.to(dtype, copy=True).requires_grad_()
        (slope,) = torch.autograd.grad(model.to(dtype)(graph, x).square().sum(), x, create_graph=True)
        results.append(torch.cat([g.flatten() for g in torch.autograd.grad(slope.square().sum(), model.parameters())]))
    assert (results[0] - results[1]).norm() < 2e-3 * results[1].norm()


@pytest.mark.parametrize("op", ["attention", "norm", "relu", "dropout"])
def test_a_recorded_backward_pass_uses_the_forward_pass_dropout(op, awkward_graph):
    x, norm = torch.randn(600, 4, 16, requires_grad=True), (torch.rand(16), torch.rand(16))
    if op == "attention":
        y = ops.sparse_attention(awkward_graph(600), x, x, x, dropout=0.4)
    else:
        y = ops.rowwise(x, norm=norm if op == "norm" else None, relu=op != "dropout", dropout=0.4)
    recorded, plain = (torch.autograd.grad(y, x, y, True, create_graph) for create_graph in (True, False))
    assert_close(recorded, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning"
)  # torch's own use of its old compiler
def test_forward_mode_is_refused_and_not_silently_zero(awkward_graph):
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ops.propagate(awkward_graph(), forward_ad.make_dual(torch.ones(40), torch.ones(40)))


def test_a_thread_that_ends_its_prediction_leaves_another_in_eval():
    first_inside, second_inside, first_done = (threading.Event() for _ in range(3))

    class Waiting(torch.nn.Module):
        def forward(self, graph, x):
            arrived, awaited = (second_inside, first_done) if x.any() else (first_inside, second_inside)
            arrived.set()
            assert awaited.wait(30)
            return x * 0 + self.training

    model, graph = Waiting(), make_graph([], [], 1)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(infer, model, graph, torch.zeros(1, 1))
        first_inside.wait(30)
        second = pool.submit(infer, model, graph, torch.ones(1, 1))
        first.result()
        first_done.set()
        assert second.result().outputs.item() == 0
    assert model.training


def test_the_kernel_cache_survives_damage_edits_and_forks(tmp_path):
    (tmp_path / "helper.py").write_text("import numba\nvalue = numba.njit(lambda: 1)")
    (tmp_path / "filler.py").write_text(
        "import numba, numpy\nfrom dgl_gt._runtime.jit import kernel\nfrom helper import value\n"
        "@kernel('void(i8[::1])')\ndef fill(x):\n    for i in numba.prange(len(x)): x[i] = value()\n"
        "def run():\n    fill(x := numpy.zeros(1, 'i8'))\n    print(x[0], flush=True)"
    )
    cache, run = tmp_path / "cache", "import filler; filler.run()"
    variables = {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    with_messages = "import sys; sys.stderr = sys.stdout; " + run
    message, value = python(with_messages, tmp_path, **variables).splitlines()
    assert "compiling kernels" in message and value == "1"
    assert python(with_messages, tmp_path, **variables) == "1"
    (stored,) = cache.rglob("*.nbc")
    stored.write_bytes(b"")
    assert python(run, tmp_path, **variables) == "1"
    (tmp_path / "helper.py").write_text("import numba\nvalue = numba.njit(lambda: 2)")
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    fork = "\nimport os\nif os.fork(): os.wait()\nelse:\n try: filler.run()\n except RuntimeError as e: print(e)"
    value, advice = python(full_disk + run + fork, tmp_path, **variables).splitlines()
    assert value == "2"
    assert "spawn" in advice


def test_a_gpu_without_triton_is_refused_with_advice(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(ValueError, match="pip install triton"):
        resolve_device("cuda:0")
