"""Ops with edge features and a bias, against a loop over the nodes in float64."""

import math

import pytest
import torch
from torch.testing import assert_close

from dgl_gt import ops
from dgl_gt.graph import Pattern, make_graph, structure_of


def assert_matches(function, expected, inputs, order=1, tolerance=3e-4):
    """Values and all gradients, or those of the gradients' norm, in float32 against ``expected`` in float64."""
    results = []
    for call, dtype in ((function, torch.float32), (expected, torch.float64)):
        leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
        out = call(*leaves)
        direction = torch.arange(out.numel()).sin().view_as(out).to(dtype)
        gradients = torch.autograd.grad(out, leaves, direction, create_graph=order > 1)
        if order > 1:
            gradients = torch.autograd.grad(sum(g.square().sum() for g in gradients), leaves)
        results.append([x.double() for x in (out, *gradients)])
    for got, wanted in zip(*results, strict=True):
        assert_close(got, wanted, rtol=0, atol=tolerance * max(1, wanted.abs().max().item()))


def node_by_node(source, target, q, k, v, bias, edges, maps):
    keys, values = (x[source] + torch.tensordot(edges, each, 1) for x, each in zip((k, v), maps, strict=True))
    scores = (q[target] * keys).sum(2) / math.sqrt(q.shape[2]) + bias
    return torch.stack(
        [(scores[target == i].softmax(0)[..., None] * values[target == i]).sum(0) for i in range(len(q))]
    )


def operands(nodes, edges, heads=3, width=7, edge_width=5):
    tables = torch.randn(edges, heads), torch.randn(edges, edge_width), torch.randn(2, edge_width, heads, width) / 2
    return *torch.randn(3, nodes, heads, width), *tables


def fused(graph, **options):
    return lambda q, k, v, b, e, m: ops.sparse_attention(
        graph, q, k, v, bias=b, edge_features=e, edge_maps=m, **options
    )


@pytest.mark.parametrize(("shape", "order"), [((3, 7, 5), 1), ((3, 7, 5), 2), ((4, 40, 1), 1)])
def test_each_stored_edge_is_a_pair_with_its_own_key_value_and_bias(awkward_graph, shape, order):
    graph = awkward_graph()
    inputs = operands(40, graph.num_edges(), *shape)
    assert_matches(fused(graph), lambda *x: node_by_node(*graph.edges(), *x), inputs, order)


def test_a_hub_longer_than_one_run():
    graph = make_graph(torch.randint(4, (2300,)), torch.zeros(2300), 4)
    assert_matches(fused(graph), lambda *x: node_by_node(*graph.edges(), *x), operands(4, 2300))


def test_a_pattern_takes_a_row_a_pair_and_a_bias_can_mask(awkward_graph):
    block = structure_of(awkward_graph()).neighborhoods("in", 2).rows(slice(3, 20))
    (source, target), (q, *rest) = block.edges(), operands(40, block.num_pairs)
    rest[2][(source > 30) & (source != target + 3)] = -math.inf
    assert_matches(fused(block), lambda *x: node_by_node(source, target, *x), [q[3:20], *rest])


def test_dropout_and_shared_slots_match_the_reference(awkward_graph):
    pattern = structure_of(awkward_graph()).slotted_neighborhoods("undirected", 3)

    def dropped(*x):
        torch.manual_seed(1)
        return fused(pattern, dropout=0.3)(*x)

    assert_matches(dropped, dropped, operands(40, int(pattern.slots.max()) + 1))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bias": (2, 2)}, r"bias must be a float tensor \[3, 2\], a row a stored edge"),
        ({"bias": (3, 1)}, "bias must be"),
        ({"edge_features": (3, 5)}, "go together"),
        ({"edge_features": (4, 5), "edge_maps": (2, 5, 2, 4)}, r"edge_features must be a float tensor \[3, F\]"),
        ({"edge_features": (3, 0), "edge_maps": (2, 0, 2, 4)}, "edge_features must be"),
        ({"edge_features": (3, 5), "edge_maps": (2, 4, 2, 4)}, r"edge_maps must be \[2, 5, 2, 4\]"),
    ],
)
def test_wrong_tables_are_refused(given, message):
    graph, tables = make_graph([0, 0, 1], [1, 1, 2], 3), {name: torch.ones(shape) for name, shape in given.items()}
    with pytest.raises(ValueError, match=message):
        ops.sparse_attention(graph, *torch.ones(3, 3, 2, 4), **tables)


@pytest.mark.parametrize(("slot", "message"), [(-1, "must not be negative"), (3, "a row a slot")])
def test_slots_outside_the_table_are_refused(slot, message):
    pattern = Pattern(torch.tensor([0, 1]), torch.zeros(1).int(), 1, slots=torch.tensor([slot]).int())
    with pytest.raises(ValueError, match=message):
        ops.sparse_attention(pattern, *torch.ones(3, 1, 2, 4), bias=torch.ones(3, 2))


@pytest.mark.parametrize(("width", "order"), [(64, 1), (21, 1), (21, 2), (600, 1)])
def test_rectified_sum_adds_a_message_for_each_stored_edge(awkward_graph, width, order):
    graph = awkward_graph()
    (source, target), count = graph.edges(), graph.num_edges()

    def expected(x, edges, edge_map):
        return torch.eye(40).double()[:, target] @ (x[source] + edges @ edge_map).relu()

    inputs = torch.randn(40, width), torch.randn(count, 3), torch.randn(3, width)
    assert_matches(lambda *x: ops.rectified_sum(graph, *x).square(), lambda *x: expected(*x).square(), inputs, order)


def test_rectified_sum_weighs_the_pairs_of_a_block(awkward_graph, dense_adjacency):
    graph = awkward_graph()
    graph.edata["weight"] = torch.rand(graph.num_edges())
    block, matrix = structure_of(graph).stored().rows(slice(0, 9)), dense_adjacency(graph)[:9]

    def expected(x, edges, edge_map):
        by_pair = edges.new_zeros(9, 40, 3).masked_scatter(matrix[..., None] > 0, edges)
        return (matrix[..., None] * (x + by_pair @ edge_map).relu()).sum(1)

    inputs = torch.randn(40, 64), torch.randn(block.num_pairs, 3), torch.randn(3, 64)
    assert_matches(lambda *x: ops.rectified_sum(block, *x), expected, inputs)
    with pytest.raises(ValueError, match=r"edge_map must be \[3, 64\]"):
        ops.rectified_sum(block, *inputs[:2], torch.ones(3, 63))
