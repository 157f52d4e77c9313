"""The kernels against dense float64 arithmetic: on a CUDA device, or on the CPU under ``TRITON_INTERPRET=1``."""

import math
import os

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from dgl_gt.ops.cuda import attention, partition, propagate, rowwise
from dgl_gt.ops.operands import Csr, Scoring

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
TOLERANCE = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 3e-2}
SEED = 2**31 - 5

pytestmark = [
    pytest.mark.skipif(not (INTERPRETED or torch.cuda.is_available()), reason="needs a CUDA device"),
    # Older interpreters read a loop's bound in a way that NumPy has deprecated.
    pytest.mark.filterwarnings("ignore:Conversion of an array with ndim > 0:DeprecationWarning:triton"),
]
device_only = pytest.mark.skipif(INTERPRETED, reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def small_hubs(monkeypatch):
    """Cut rows of more than four pairs, so that a small graph has hubs. Fill fresh memory with NaN."""
    torch.manual_seed(0)
    monkeypatch.setattr(partition, "MIN_LIMIT", 4)
    new_empty = torch.Tensor.new_empty
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *args, **kwargs: poison(new_empty(*args, **kwargs)))


def poison(x):
    return x.fill_(math.nan) if x.is_floating_point() else x


def hub_graph(rows=15, columns=18):
    """A directed adjacency matrix in which node 1 reads all, all read node 2, and node 3 is isolated."""
    adjacency = torch.rand(rows, columns) < 2 / max(rows, columns)
    adjacency[1] = adjacency[:, 2] = True
    adjacency[3] = adjacency[:, 3] = False
    return adjacency


def csr(adjacency, values=None):
    indptr = torch.cat([torch.zeros(1, dtype=torch.int64), adjacency.sum(1).cumsum(0)])
    indices = adjacency.nonzero()[:, 1].int()
    return indptr.to(DEVICE), indices.to(DEVICE), None if values is None else values[adjacency].to(DEVICE)


def strided(rows, *shape, dtype=torch.float32, gap=1):
    """Random rows with NaN between them."""
    x = poison(torch.empty(rows, 1 + gap, *shape, dtype=dtype, device=DEVICE))[:, gap]
    return x.copy_(torch.randn(rows, *shape))


def kept(rows, columns, heads, dropout, seed):
    def mix(x):
        x = (x ^ (x >> 16)) * np.uint32(0x21F0AAAD)
        x = (x ^ (x >> 15)) * np.uint32(0x735A2D97)
        return x ^ (x >> 15)

    i, j, h = np.indices((rows, columns, heads), dtype=np.uint32)
    bits = mix(mix(np.uint32(seed) + i * np.uint32(0x9E3779B1)) + (j * heads + h) * np.uint32(0x85EBCA6B))
    return torch.from_numpy((bits >> 8) >= round(dropout * 2**24))


def dense_attention(adjacency, kinds, q, k, v, kind_scale, clamp, dropout):
    products = q[:, None] * k[None] * (1 if kinds is None else kind_scale[kinds.long()])
    scores = (products.sum(3) / math.sqrt(q.shape[2])).clamp(-clamp, clamp)
    has_pairs = adjacency.any(1, keepdim=True)
    scores = scores.masked_fill((has_pairs & ~adjacency)[..., None], -math.inf)
    weights = scores.softmax(1) * adjacency[..., None] * kept(*scores.shape, dropout, SEED) / (1 - dropout or 1)
    return torch.einsum("ijh,jhd->ihd", weights, v), scores.logsumexp(1).where(has_pairs, 0)


def assert_matches(actual, expected, dtype, tolerance):
    assert actual.dtype == dtype
    assert actual.is_contiguous()
    size = max(expected.abs().max().item(), 1) if expected.numel() else 1
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=tolerance * size)


def check_attention(adjacency, q, k, v, num_kinds=0, clamp=math.inf, dropout=0.0, tolerance=None):
    kinds = torch.randint(num_kinds, adjacency.shape, dtype=torch.uint8) if num_kinds else None
    kind_scale = torch.randn(num_kinds, *q.shape[1:]).to(DEVICE)
    grad = torch.randn(q.shape[::-1]).to(q).permute(2, 1, 0)
    pattern, transposed = csr(adjacency, kinds), csr(adjacency.T, kinds.T if num_kinds else None)
    options = kind_scale if num_kinds else None, clamp, dropout, torch.tensor([SEED], device=DEVICE)
    out, lse = attention.forward(q, k, v, Csr(*pattern), Scoring(*options))
    *gradients, d_scale, _, _, _ = attention.backward(
        grad, out, lse, q, k, v, Csr(*pattern), Csr(*transposed), Scoring(*options)
    )

    leaves = [x.cpu().double().requires_grad_() for x in (q, k, v, kind_scale)]
    expected_out, expected_lse = dense_attention(adjacency, kinds, *leaves, clamp, dropout)
    expected_out.backward(grad.cpu().double())
    tolerance = tolerance or TOLERANCE[q.dtype]
    assert_matches(out, expected_out, q.dtype, tolerance)
    assert_matches(lse, expected_lse, torch.float32, TOLERANCE[torch.float32])
    for gradient, leaf in zip(gradients, leaves[:3], strict=True):
        assert_matches(gradient, leaf.grad, q.dtype, tolerance)
    assert_matches(d_scale, leaves[3].grad if num_kinds else torch.empty(0).double(), torch.float32, tolerance)
    assert not out.cpu()[~adjacency.any(1)].any()


def random_qkv(adjacency, heads, head_dim, dtype=torch.float32):
    rows, columns = adjacency.shape
    return [strided(n, heads, head_dim, dtype=dtype, gap=gap) for gap, n in enumerate([rows, columns, columns], 1)]


@pytest.mark.parametrize(
    ("heads", "head_dim", "dtype", "options"),
    [
        (8, 16, torch.float32, {}),
        (1, 1, torch.float32, {"num_kinds": 1}),
        (3, 7, torch.float32, {"num_kinds": 5, "clamp": 0.8, "dropout": 0.3}),
        (6, 20, torch.float32, {"num_kinds": 4}),
        (2, 130, torch.float32, {"clamp": 1}),
        (2, 5, torch.float32, {"dropout": 1.0}),
        (4, 16, torch.bfloat16, {"num_kinds": 3, "clamp": 5.0, "dropout": 0.5}),
        (2, 3, torch.float16, {"dropout": 0.1}),
    ],
    ids=str,
)
def test_attention_matches_dense_softmax(heads, head_dim, dtype, options):
    adjacency = hub_graph()
    assert len(partition.partition(csr(adjacency)[0]).hubs) and len(partition.partition(csr(adjacency.T)[0]).hubs)
    check_attention(adjacency, *random_qkv(adjacency, heads, head_dim, dtype), **options)


@pytest.mark.parametrize(
    ("heads", "head_dim", "edge_width", "has_bias", "dtype", "dropout"),
    [(6, 7, 5, True, torch.float32, 0.3), (2, 3, 0, True, torch.float32, 0.0), (4, 16, 1, False, torch.bfloat16, 0.0)],
    ids=str,
)
def test_edge_features_and_bias_match_dense_softmax(heads, head_dim, edge_width, has_bias, dtype, dropout):
    adjacency = hub_graph()
    slots = torch.randperm(adjacency.numel()).view_as(adjacency).int().clamp(min=39) - 39  # slot 0 is shared
    qkv, grad = random_qkv(adjacency, heads, head_dim, dtype), strided(15, heads, head_dim, dtype=dtype)
    tables = [
        torch.randn(240, heads) * has_bias,
        torch.randn(240, edge_width),
        torch.randn(2, edge_width, heads, head_dim),
    ]
    given = [x.to(DEVICE) if x.any() else None for x in tables]
    scoring = Scoring(None, 3.0, dropout, torch.tensor([SEED], device=DEVICE), *given, 1)
    rows, columns = (Csr(*found[:2], None, found[2]) for found in (csr(adjacency, slots), csr(adjacency.T, slots.T)))
    out, lse = attention.forward(*qkv, rows, scoring)
    dq, dk, dv, _, *d_tables = attention.backward(grad, out, lse, *qkv, rows, columns, scoring)

    q, k, v, bias, edges, maps = leaves = [x.cpu().double().requires_grad_() for x in (*qkv, *tables)]
    keys, values = (x + torch.tensordot(edges[slots], each, 1) for x, each in zip((k, v), maps, strict=True))
    scores = ((q[:, None] * keys).sum(3) / math.sqrt(head_dim) + bias[slots]).clamp(-3, 3)
    weights = scores.exp() * adjacency[..., None]
    weights = (
        weights / weights.sum(1, keepdim=True).clamp(min=1e-9) * kept(*scores.shape, dropout, SEED) / (1 - dropout)
    )
    expected = (weights[..., None] * values).sum(1)
    expected.backward(grad.cpu().double())
    bias.grad[0] = edges.grad[0] = 0
    assert_matches(out, expected, dtype, TOLERANCE[dtype])
    for gradient, leaf, operand in zip((dq, dk, dv, *d_tables), leaves, (*qkv, *given), strict=True):
        if operand is not None:
            assert_matches(gradient, leaf.grad, operand.dtype, TOLERANCE[dtype])


def test_hubs_of_more_slots_than_one_merge_step():
    adjacency = hub_graph(75, 70)
    check_attention(adjacency, *random_qkv(adjacency, 1, 3), num_kinds=2, dropout=0.2)


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_beyond_the_range_of_exp(sign):
    adjacency = hub_graph()
    q, k, v = random_qkv(adjacency, 1, 4)
    q[..., 0], k[..., 0] = 20 * sign, 20
    check_attention(adjacency, q, k, v, tolerance=1e-3)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (3, 2)], ids=str)
def test_patterns_without_pairs(shape):
    adjacency = torch.zeros(shape, dtype=torch.bool)
    check_attention(adjacency, *random_qkv(adjacency, 2, 3), num_kinds=2, dropout=0.5)
    out = propagate.forward(strided(shape[1], 5), None, *csr(adjacency))
    assert torch.equal(out.cpu(), torch.zeros(shape[0], 5))


def test_a_nan_key_reaches_its_readers_alone():
    adjacency = hub_graph()
    q, k, v = random_qkv(adjacency, 1, 2)
    k[0] = math.nan
    out, _ = attention.forward(q, k, v, Csr(*csr(adjacency)), Scoring(None, 5.0, 0.0, torch.tensor([0], device=DEVICE)))
    assert torch.equal(out.isnan().flatten(1).any(1).cpu(), adjacency[:, 0])


@pytest.mark.parametrize(
    ("width", "dtype", "weighted"),
    [
        (0, torch.float32, False),
        (1, torch.float32, True),
        (7, torch.float16, False),
        (128, torch.bfloat16, True),
        (150, torch.float32, True),
    ],
    ids=str,
)
def test_propagate_matches_dense_product(width, dtype, weighted):
    adjacency = hub_graph()
    weights = torch.randn(adjacency.shape) if weighted else None
    x = strided(adjacency.shape[1], width, dtype=dtype)
    expected = (adjacency * weights if weighted else adjacency).double() @ x.cpu().double()
    assert_matches(propagate.forward(x, None, *csr(adjacency, weights)), expected, dtype, TOLERANCE[dtype])


@pytest.mark.parametrize("add_rows", [15, 1])
def test_propagate_scales_both_sides_and_adds_once_to_a_hub(add_rows):
    adjacency, left, right = hub_graph(), torch.randn(15), torch.randn(18)
    x, add = strided(18, 70), strided(add_rows, 70).expand(15, 70)
    expected = (left[:, None] * adjacency * right).double() @ x.cpu().double() + add.cpu()
    found = propagate.forward(x, add, *csr(adjacency), left.to(DEVICE), right.to(DEVICE))
    assert_matches(found, expected, torch.float32, TOLERANCE[torch.float32])


@pytest.mark.parametrize("second", [False, True])
@pytest.mark.parametrize(
    ("width", "has_norm", "relu", "dropout", "has_add"),
    [
        (64, True, True, 0.3, True),
        (100, True, False, 0.0, False),
        (1100, True, True, 0.0, False),
        (1, False, False, 0.5, True),
        (48, False, True, 0.2, False),
        (48, False, True, 0.2, True),
    ],
    ids=str,
)
def test_rowwise_matches_its_formula(monkeypatch, width, has_norm, relu, dropout, has_add, second):
    monkeypatch.setattr(rowwise, "_MOST_PROGRAMS", 2)
    monkeypatch.setattr(torch, "randint", lambda *_, device: torch.tensor([SEED], device=device))
    rows = 5 if width > 1000 else 53
    given = [strided(rows, width), *torch.randn(2, width, device=DEVICE), strided(rows, width)]
    given, grad = [x.requires_grad_() for x in given], strided(rows, width)
    x, scale, shift, add = leaves = [x.detach().cpu().double().requires_grad_() for x in given]
    y = (x - x.mean(1, True)) / (x.var(1, False, True) + 1e-5).sqrt() * scale + shift if has_norm else x
    y = (y.relu() if relu else y) * kept(rows, width, 1, dropout, SEED)[..., 0] / (1 - dropout) + add * has_add
    out = rowwise.Rowwise.apply(
        given[0], *(given[1:3] if has_norm else (None, None)), relu, dropout, given[3] if has_add else None
    )

    def gradients(y, inputs, grad):
        if second:  # of the length of the first gradient
            y, grad = torch.autograd.grad(y, inputs[0], grad * y, create_graph=True)[0].square().sum(), None
        return torch.autograd.grad(y, inputs, grad, materialize_grads=True)

    expected = y.detach(), *gradients(y, leaves, grad.cpu().double())
    for found, wanted in zip((out, *gradients(out, given, grad)), expected, strict=True):
        assert_matches(found.detach().contiguous(), wanted.detach(), torch.float32, 1e-4)


def test_propagate_sums_in_float32_and_reads_transposed_features():
    x = torch.tensor([[1024.0, 1, 1, 1, -1024, 1, 1, 1, 1]] * 2, dtype=torch.bfloat16, device=DEVICE).T
    assert propagate.forward(x, None, *csr(torch.ones(1, 9, dtype=torch.bool))).tolist() == [[7, 7]]


@device_only
def test_offsets_beyond_int32():
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GiB on the device")
    adjacency = hub_graph(18, 18)
    qkv = torch.empty(18, 2**27, dtype=torch.float16, device=DEVICE)[:, :48].unflatten(1, (3, 2, 8))
    check_attention(adjacency, *qkv.copy_(torch.randn(qkv.shape)).unbind(1))


@device_only
def test_cuda_graph_replays_with_a_new_seed():
    adjacency = hub_graph()
    qkv, pattern, transposed = random_qkv(adjacency, 4, 16), csr(adjacency), csr(adjacency.T)
    seed = torch.tensor([1], device=DEVICE)

    def step():
        out, lse = attention.forward(*qkv, Csr(*pattern), Scoring(None, math.inf, 0.5, seed))
        return out, *attention.backward(
            out, out, lse, *qkv, Csr(*pattern), Csr(*transposed), Scoring(None, math.inf, 0.5, seed)
        )

    first = step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # fails if anything waits for the device
        replayed = step()
    seed.fill_(2)
    graph.replay()
    assert not torch.equal(replayed[0], first[0])
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)
