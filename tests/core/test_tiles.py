"""Attention on the dense blocks of a pattern."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from dgl_gt import ops
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.graph.pattern import Pattern
from dgl_gt.ops.cpu import attention, tiles
from dgl_gt.ops.cpu import dense_attention as cpu_dense


@pytest.fixture(autouse=True)
def tiles_in_small_patterns(monkeypatch):
    monkeypatch.setattr(tiles, "_LEAST_PAIRS", 0)


def hubs(seed, flow):
    """Two hops in a graph with a few hubs and some other edges."""
    rng = np.random.default_rng(seed)
    leaves = np.arange(3, 400)
    owners, (u, v) = rng.choice(3, len(leaves), p=[0.6, 0.3, 0.1]), rng.integers(410, size=(2, 120))
    graph = make_graph(np.concatenate([leaves, owners, u]), np.concatenate([owners, leaves, v]), 410)
    return structure_of(graph).neighborhoods(flow, 2)


def dense_attention(pattern, q, k, v):
    counts = torch.zeros(pattern.num_rows, pattern.num_cols, dtype=q.dtype)
    counts.index_put_(pattern.edges()[::-1], torch.ones(pattern.num_pairs, dtype=q.dtype), accumulate=True)
    scores = torch.einsum("ihd,jhd->hij", q, k) / q.shape[2] ** 0.5 + counts.log()
    return torch.einsum("hij,jhd->ihd", scores.softmax(2), v)


def assert_matches_dense(pattern, heads, head_dim, spread=1.0):
    torch.manual_seed(0)
    inputs = [spread * torch.randn(rows, heads, head_dim) for rows in (pattern.num_rows, *[pattern.num_cols] * 2)]
    grad, results = torch.randn_like(inputs[0]), []
    for op, dtype in ((ops.sparse_attention, torch.float32), (dense_attention, torch.float64)):
        out = op(pattern, *(own := [x.to(dtype).detach().requires_grad_() for x in inputs]))
        results.append([x.float() for x in (out, *torch.autograd.grad(out, own, grad.to(dtype)))])
    assert_close(*results, atol=3e-5 * spread**3, rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_tiles_and_the_rest_hold_each_pair_once(seed):
    pattern = hubs(seed, "in")
    found = tiles.tiles_of(pattern.indptr, pattern.indices, pattern.num_cols)
    pairs = list(zip(np.repeat(np.arange(410), np.diff(found.rest.indptr)), found.rest.indices.numpy(), strict=True))
    assert len(pairs) < pattern.num_pairs / 4
    for rows, (start, stop) in zip(found.rows, found.spans, strict=True):
        for column, mask in zip(found.columns[start:stop], found.masks[start:stop], strict=True):
            pairs += [(rows[lane], column) for lane in range(16) if mask >> lane & 1]
    assert sorted(pairs) == sorted(zip(*(end.tolist() for end in pattern.edges()[::-1]), strict=True))


@pytest.mark.parametrize(("heads", "head_dim", "spread"), [(4, 16, 1.0), (4, 16, 6.0), (3, 7, 1.0)])
@pytest.mark.parametrize("flow", ["undirected", "in"])
def test_attention_on_tiles_matches_dense_softmax(flow, heads, head_dim, spread):
    pattern = hubs(0, flow)
    assert tiles.tiles_of(pattern.indptr, pattern.indices, pattern.num_cols)
    assert_matches_dense(pattern, heads, head_dim, spread)


@pytest.mark.parametrize("room", [0, 2**26])
def test_many_threads_share_the_keys_gradients(room, monkeypatch):
    monkeypatch.setattr(attention, "thread_count", lambda: 40)
    monkeypatch.setattr(attention, "_TILE_SUMS", room)
    assert_matches_dense(hubs(1, "in"), 4, 16)


def test_a_repeated_pair_counts_twice():
    columns = torch.arange(100, dtype=torch.int32).repeat(100, 1)
    columns[5, 1] = 0
    pattern = Pattern(100 * torch.arange(101), columns.flatten(), 100)
    assert 0 < len(tiles.tiles_of(pattern.indptr, pattern.indices, 100).rest.indices) <= 2000
    assert_matches_dense(pattern, 4, 16)


@pytest.mark.parametrize("rows", [slice(None), slice(3, 130), slice(100, 101)])
@pytest.mark.parametrize("sizes", [[150], [5, 0, 70, 1, 16, 33, 32, 0]])
def test_dense_attention_on_tiles_stays_within_each_graph(sizes, rows, monkeypatch):
    monkeypatch.setattr(cpu_dense, "beats_torch", lambda *_: True)
    torch.manual_seed(0)
    graph = make_graph([], [], sum(sizes), sizes=torch.tensor(sizes))
    pattern, inputs = structure_of(graph).complete().rows(rows), 2 * torch.randn(sum(sizes), 3, 4, 16)
    grad, results = torch.randn(pattern.num_rows, 4, 16), []
    for dtype in (torch.float32, torch.float64):
        q, k, v = (own := inputs.to(dtype).detach().requires_grad_()).unbind(1)
        if dtype == torch.float32:
            out = ops.dense_attention(graph, q[rows], k, v, rows=rows)
            assert type(out.grad_fn).__name__ == "DenseAttentionBackward"
        else:
            out = dense_attention(pattern, q[rows], k, v)
        results.append([x.float() for x in (out, *torch.autograd.grad(out, own, grad.to(dtype)))])
    assert_close(*results, atol=2e-4, rtol=1e-4)
