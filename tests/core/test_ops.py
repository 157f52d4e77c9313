import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from dgl_gt import dgl, ops
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.ops import reference
from dgl_gt.ops.cpu import linear as cpu_linear
from dgl_gt.ops.propagate import scaled_product


def assert_matches(function, expected, *inputs, tolerance=2e-4):
    """Values and all gradients in float32 against ``expected`` in float64."""
    single = [x.clone().requires_grad_() for x in inputs]
    double = [x.double().requires_grad_() for x in inputs]
    got, wanted = function(*single), expected(*double)
    direction = torch.randn_like(wanted)
    pairs = zip(
        (got, *torch.autograd.grad(got, single, direction.to(got.dtype))),
        (wanted, *torch.autograd.grad(wanted, double, direction)),
        strict=True,
    )
    for actual, desired in pairs:
        assert_close(actual.double(), desired, rtol=tolerance, atol=tolerance)


def masked_attention(mask, q, k, v, keep=1):
    scores = torch.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])
    weights = scores.masked_fill(~mask, -1e300).softmax(-1) * mask
    return torch.einsum("hij,jhd->ihd", weights * keep, v)


@pytest.mark.parametrize(
    "op", [ops.sparse_attention, lambda g, *x: reference.sparse_attention(structure_of(g).stored(), *x)]
)
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 7), (4, 16), (6, 40)])
def test_sparse_attention_matches_dense_softmax(awkward_graph, dense_adjacency, op, heads, width):
    graph = awkward_graph()
    mask = dense_adjacency(graph) > 0
    assert_matches(lambda *x: op(graph, *x), lambda *x: masked_attention(mask, *x), *torch.randn(3, 40, heads, width))


def test_hub_longer_than_one_run_and_large_scores(awkward_graph, dense_adjacency):
    graph = awkward_graph(2200, 500)
    q, k, v = torch.randn(3, 2200, 3, 7)
    mask = dense_adjacency(graph) > 0
    assert_matches(
        lambda *x: ops.sparse_attention(graph, *x), lambda *x: masked_attention(mask, *x), q * 30, k, v, tolerance=3e-3
    )


def test_attention_dropout_drops_its_share_and_backward_uses_the_same_mask(dense_adjacency):
    graph = make_graph(*torch.ones(16, 16).nonzero().T, 16)
    q, k, v = torch.randn(3, 16, 4, 16)

    def dropped(*x):
        torch.manual_seed(1)
        return ops.sparse_attention(graph, *x, dropout=0.3)

    weights = dropped(q, k, torch.eye(16)[:, None].repeat(1, 4, 1)).transpose(0, 1)  # one-hot values show the weights
    assert (weights == 0).float().mean() == pytest.approx(0.3, abs=0.05)
    keep = (weights != 0).double() / 0.7
    assert_matches(dropped, lambda *x: masked_attention(dense_adjacency(graph) > 0, *x, keep), q, k, v)
    assert_close(dropped(q, k, v).double(), dropped(q.double(), k.double(), v.double()), rtol=1e-4, atol=1e-5)


def test_edge_kinds_and_clamp(awkward_graph):
    pattern = structure_of(awkward_graph()).interactions("both", 2, 0)
    source, target = pattern.edges()
    present = torch.zeros(5, 41, 41, dtype=torch.float64)
    present[pattern.kinds.long(), target, source] = 1

    def expected(q, k, v, kinds):
        scores = (torch.einsum("ihd,jhd,ehd->ehij", q, k, kinds) / 4).clamp(-1.5, 1.5)
        weights = (scores.exp() * present[:, None]).sum(0)
        return torch.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdim=True), v)

    def actual(q, k, v, kinds):
        return ops.sparse_attention(pattern, q, k, v, kind_scale=kinds, clamp=1.5)

    assert_matches(actual, expected, *torch.randn(3, 41, 4, 16), torch.randn(5, 4, 16))


def test_block_of_rows_with_strided_inputs(awkward_graph, dense_adjacency):
    graph = awkward_graph()
    block, mask = structure_of(graph).stored().rows(slice(0, 9)), dense_adjacency(graph)[:9] > 0
    assert_matches(
        lambda q, kv: ops.sparse_attention(block, q.transpose(1, 2), *kv.unbind(1)),
        lambda q, kv: masked_attention(mask, q.transpose(1, 2), *kv.unbind(1)),
        torch.randn(9, 16, 4),
        torch.randn(40, 2, 4, 16),
    )


def test_autocast_runs_attention_in_bfloat16(awkward_graph, dense_adjacency):
    graph = awkward_graph()

    def actual(*x):
        with torch.autocast("cpu", torch.bfloat16):
            out = ops.sparse_attention(graph, *x)
        assert out.dtype == torch.bfloat16
        return out

    mask = dense_adjacency(graph) > 0
    assert_matches(
        actual, lambda *x: masked_attention(mask, *x), *torch.randn(3, 40, 4, 16).bfloat16().float(), tolerance=0.04
    )


def test_nan_reaches_exactly_the_rows_that_read_it():
    q, k, v = torch.randn(3, 4, 4, 16)
    k[0] = torch.nan
    out = ops.sparse_attention(make_graph([0, 1, 2], [1, 1, 3], 4), q, k, v)
    assert out.isnan().flatten(1).all(1).tolist() == [False, True, False, False]


@pytest.mark.parametrize("nodes", [0, 3])
def test_graphs_without_edges_give_zeros(nodes):
    graph, x = make_graph([], [], nodes), torch.randn(nodes, 4, 16, requires_grad=True)
    total = ops.sparse_attention(graph, x, x, x) + ops.propagate(graph, x)
    assert total.shape == x.shape
    assert not total.any()
    assert not torch.autograd.grad(total.sum(), x)[0].any()


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(39, 2, 4)] * 3, r"q must be \[40"),
        ([(40, 8)] * 3, "q must be"),
        ([(40, 2, 4), (40, 2, 4), (40, 2, 5)], "Got"),
    ],
)
def test_wrong_shapes_are_refused(awkward_graph, shapes, message):
    for op in (ops.sparse_attention, ops.dense_attention):
        with pytest.raises(ValueError, match=message):
            op(awkward_graph(), *map(torch.randn, shapes))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(), (5,), (3, 4)])
def test_propagate_matches_dense_product(awkward_graph, dense_adjacency, weighted, shape):
    graph = awkward_graph()
    if weighted:
        graph.edata["weight"] = torch.rand(graph.num_edges())
    for op in (ops.propagate, lambda g, x: reference.propagate(structure_of(g).stored(), x)):
        assert_matches(
            lambda x, op=op: op(graph, x),
            lambda x: torch.tensordot(dense_adjacency(graph), x, 1),
            torch.randn(40, *shape),
        )


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_propagate_under_vmap(awkward_graph, dense_adjacency):
    pattern, xs = structure_of(graph := awkward_graph()).stored(), torch.randn(3, 40, 5)
    assert_close(torch.vmap(lambda x: ops.propagate(pattern, x))(xs), dense_adjacency(graph).float() @ xs)


@pytest.mark.parametrize("width", [1, 9, 17, 32, 70, 128])
def test_a_scaled_product_of_any_width_on_strided_rows(awkward_graph, dense_adjacency, width):
    graph, (left, right) = awkward_graph(), torch.rand(2, 40)
    matrix = left[:, None] * dense_adjacency(graph) * right
    assert_matches(
        lambda x, add: scaled_product(graph, x[:, 1:], left, right, add),
        lambda x, add: matrix @ x[:, 1:] + add,
        torch.randn(40, width + 1),
        torch.randn(width),
    )


@pytest.mark.parametrize("sizes", [[30], [5, 0, 70, 1, 7, 70, 3]])
def test_dense_attention_stays_within_each_graph(sizes):
    sizes = torch.tensor(sizes)
    count, owners = int(sizes.sum()), torch.repeat_interleave(sizes)
    graph, mask = make_graph([], [], count, sizes=sizes), owners[:, None] == owners
    q, k, v = torch.randn(3, count, 2, 5)
    for op in (lambda *x: ops.dense_attention(graph, *x), lambda *x: reference.dense_attention(sizes, *x)):
        assert_matches(op, lambda *x: masked_attention(mask, *x), q, k, v)
    block = ops.dense_attention(graph, q[3:20], k, v, rows=slice(3, 20))
    assert_close(
        block.double(), masked_attention(mask[3:20], q[3:20].double(), k.double(), v.double()), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("dropout", [0.0, 0.2])
def test_dense_attention_keeps_no_matrix_of_scores(dropout):
    saved, x = [], torch.randn(2100, 1, 4, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        out = ops.dense_attention(make_graph([], [], 2100), x, x, x * 0 + 1, dropout=dropout)
    assert max(saved) <= x.numel()
    assert out.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("rows", "features", "width"), [(1027, 3, 16), (1100, 64, 128), (1025, 130, 48), (7, 5, 3)])
def test_linear(rows, features, width, monkeypatch):
    monkeypatch.setattr(cpu_linear, "_AVX2_FLOATS", 0)
    inputs = torch.randn(rows, features), torch.randn(width, features), torch.randn(width), torch.randn(rows, width)
    assert_matches(ops.linear, lambda x, w, b, add: x @ w.T + b + add, *inputs)
    assert_matches(ops.linear, lambda x, w: x @ w.T, torch.randn(rows, 2, features), inputs[1])


@pytest.mark.parametrize(("relu", "added"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("width", [48, 128])
def test_linear_with_relu_and_dropout(relu, added, width, monkeypatch):
    monkeypatch.setattr(cpu_linear, "_AVX2_FLOATS", 0)
    torch.manual_seed(3)
    keep = ops.rowwise(torch.ones(601, width), dropout=0.25).double()

    def fused(x, w, b, add):
        torch.manual_seed(3)
        return ops.linear(x, w, b, add if added else None, relu=relu, dropout=0.25) + (0 if added else add)

    inputs = torch.randn(601, 16), torch.randn(width, 16), torch.randn(width), torch.randn(601, width)
    assert_matches(fused, lambda x, w, b, add: (x @ w.T + b).clamp(min=0 if relu else -1e9) * keep + add, *inputs)


@pytest.mark.parametrize("width", [16, 21])
@pytest.mark.parametrize("relu", [False, True])
def test_rowwise_norm(width, relu):
    def expected(x, scale, shift, add):
        y = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt() * scale + shift
        return (y.relu() if relu else y) + add

    inputs = torch.randn(600, 2, width), torch.randn(width), torch.randn(width), torch.randn(600, 2, width)
    assert_matches(lambda x, a, b, add: ops.rowwise(x, norm=(a, b), relu=relu, add=add), expected, *inputs)


@pytest.mark.parametrize("relu", [False, True])
def test_rowwise_dropout_is_unbiased_and_independent(relu):
    def dropped(x):
        torch.manual_seed(3)
        return ops.rowwise(x, relu=relu, dropout=0.25)

    keep = dropped(torch.ones(20000, 16)).double()
    assert_close(keep.mean(0), torch.ones(16).double(), atol=0.02, rtol=0)
    assert (torch.corrcoef(torch.cat([keep[1:], keep[:-1]], 1).T) - torch.eye(32)).abs().max() < 0.04
    assert not torch.equal(keep.float(), ops.rowwise(torch.ones(20000, 16), dropout=0.25))
    assert_matches(dropped, lambda x: (F.relu(x) if relu else x) * keep, torch.randn(20000, 16))


def test_thread_count_is_left_alone_and_changes_nothing(awkward_graph):
    graph, (q, k, v) = awkward_graph(), torch.randn(3, 40, 4, 16)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(ops.sparse_attention(graph, q, k, v))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)


@pytest.mark.needs_dgl
def test_int32_graphs(awkward_graph):
    graph, x = awkward_graph(), torch.randn(40, 3)
    assert torch.equal(ops.propagate(graph.int(), x), ops.propagate(graph, x))
    with pytest.raises(ValueError, match=r"outside 0..1, such as -1"):
        ops.propagate(dgl.graph(([-1], [1]), num_nodes=2), x[:2])
