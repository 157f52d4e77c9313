"""What edge features mean to layers and models. ``test_every_model.py`` has the invariants that hold without them."""

import math

import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from torch.testing import assert_close

import zoo
from dgl_gt import DGLGraph, dgl, nn
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.graph.build import select_graphs
from dgl_gt.graph.edges import EdgeKind
from dgl_gt.nn.executor import Blocks, in_blocks

CASES = [(name, {}) for name in zoo.names() if name != "mlp"] + [("sgt-rpearl", {"hops": 2})]
every_model = pytest.mark.parametrize(("name", "options"), CASES, ids=str)
every_direction = pytest.mark.parametrize("direction", ["undirected", "forward", "both"])


def build(name, **options):
    return zoo.build(name, in_feats=5, out_feats=3, edge_feats=2, **options).eval()


def merged(graph, rows, direction):
    """For each flow, ``[target, source, F]`` by the rule in the docs, and whether each pair has an edge."""
    count, (u, v) = graph.num_nodes(), graph.edges()
    sums = torch.zeros(count, count, rows.shape[1]).index_put((v, u), rows, accumulate=True)
    repeats = torch.zeros(count, count).index_put((v, u), torch.ones(len(u)), accumulate=True)
    flows = {
        "forward": [(sums, repeats, repeats)],
        "both": [(sums, repeats, repeats), (sums.transpose(0, 1), repeats.T, repeats.T)],
        "undirected": [(sums + sums.transpose(0, 1), repeats + repeats.T, repeats.maximum(repeats.T))],
    }[direction]
    return [(total * ((1 + n.clamp(min=1).log()) / seen.clamp(min=1))[..., None], n > 0) for total, seen, n in flows]


def attend(heads, x, pair_rows, present, scales=1, clamp=math.inf):
    """Attention by whole matrices, for ``pair_rows [kinds, N, N, width]`` and ``present [kinds, N, N]``."""
    q, k, v = (x @ heads.qkv.mT).unflatten(2, (4, -1))
    keys, values = ((pair_rows @ each).unflatten(3, (4, -1)) for each in heads.edge_maps)
    scores = ((q[:, None] * (k * scales + keys)).sum(4) / math.sqrt(q.shape[2])).clamp(-clamp, clamp)
    weights = scores.exp() * present[..., None]
    weights = weights / weights.sum((0, 2), keepdim=True).clamp(min=1e-20)
    return heads.out((weights[..., None] * (v + values)).sum((0, 2)).flatten(1))


def assert_same_with_gradient(got, wanted, rows):
    direction = torch.randn_like(got)
    assert_close(*([y, *torch.autograd.grad(y, rows, direction)] for y in (got, wanted)), atol=1e-4, rtol=1e-4)


@every_direction
def test_a_filter_adds_its_shifts_sum_of_the_edges(direction, awkward_graph):
    graph, layer, x = awkward_graph(), nn.GraphFilter(5, 4, 2, "symmetric", direction, edge_feats=3), torch.randn(40, 5)
    plain, rows = nn.GraphFilter(5, 4, 2, "symmetric", direction), torch.randn(graph.num_edges(), 3, requires_grad=True)
    plain.load_state_dict(layer.state_dict(), strict=False)
    sums = []
    for features, present in merged(graph, rows, direction):
        adjacency = present.fill_diagonal_(False).float()
        shift = (adjacency / (adjacency.sum(1, keepdim=True) * adjacency.sum(0)).sqrt()).nan_to_num() + torch.eye(40)
        sums.append((shift[..., None] * features).sum(1))
    assert_same_with_gradient(layer(graph, x, rows), plain(graph, x) + layer.edge_sum.project(torch.cat(sums, 1)), rows)


@every_direction
@pytest.mark.parametrize("cap", [None, 9])
def test_attention_reads_edges_loops_and_distances(direction, cap, awkward_graph):
    graph, x = make_graph(*torch.randint(39, (2, 70)).repeat(1, 2)[:, :90], 40), torch.randn(40, 64)
    graph = make_graph(*(torch.cat([end, torch.tensor([3, 3])]) for end in graph.edges()), 40)
    layer = nn.SparseAttention(64, hops=4, direction=direction, max_neighbors=cap, edge_feats=5)
    rows, expected = torch.randn(92, 5, requires_grad=True), 0
    for heads, flow, (features, present) in zip(layer.heads, layer.flows, merged(graph, rows, direction), strict=True):
        distances = torch.from_numpy(shortest_path(present.numpy().copy(), unweighted=True))
        kinds, within = distances[..., None] == torch.tensor([0, 2, 3, 4]), distances <= 4
        if cap:
            source, target = structure_of(graph).neighborhoods(flow, 4, cap).edges()
            within = torch.zeros_like(within).index_put((target, source), torch.tensor(True))
        expected += attend(heads, x, torch.cat([kinds, features], 2)[None], within[None])
    assert_same_with_gradient(layer(graph, x, rows), expected, rows)
    with in_blocks(Blocks(7)):
        assert_close(layer(graph, x, rows), expected, atol=1e-4, rtol=1e-4)


def test_neighbor_attention_reads_edges_but_no_loops(awkward_graph):
    graph, layer, x = awkward_graph(), nn.NeighborAttention(64, edge_feats=9), torch.randn(40, 64)
    rows = torch.randn(graph.num_edges(), 9, requires_grad=True)
    ((features, present),) = merged(graph, rows, "undirected")
    expected = attend(layer.heads[0], x, features[None], present.fill_diagonal_(False)[None])
    assert_same_with_gradient(layer(graph, x, rows), expected, rows)


def test_exphormer_reads_each_direction_in_its_own_columns_and_other_pairs_by_kind(awkward_graph):
    graph, layer, x = awkward_graph(), nn.ExphormerAttention(64, direction="both", edge_feats=8), torch.randn(41, 64)
    rows, pattern = (
        torch.randn(graph.num_edges(), 8, requires_grad=True),
        structure_of(graph).interactions("both", 3, 0),
    )
    present, pair_rows = torch.zeros(5, 41, 41), torch.zeros(5, 41, 41, 20)
    present[pattern.kinds.long(), *pattern.edges()[::-1]] = 1
    (along, _), (against, _) = merged(graph, rows, "both")
    pair_rows[EdgeKind.REAL, :40, :40, 4:12], pair_rows[EdgeKind.REVERSED, :40, :40, 12:] = along, against
    for kind in (EdgeKind.EXPANDER, EdgeKind.VIRTUAL_IN, EdgeKind.VIRTUAL_OUT):
        pair_rows[kind, :, :, kind] = 1
    expected = attend(layer.heads[0], x, pair_rows, present, layer.kind_scale[:, None, None], 5)
    assert_same_with_gradient(layer(graph, x, rows), expected, rows)


@every_model
@every_direction
def test_the_order_of_the_edges_changes_nothing_and_each_has_a_gradient(name, options, direction, awkward_graph):
    model, graph, x = build(name, direction=direction, **options), awkward_graph(), torch.randn(40, 5)
    rows, order = torch.randn(graph.num_edges(), 2, requires_grad=True), torch.randperm(graph.num_edges())
    shuffled = make_graph(*(end[order] for end in graph.edges()), 40)
    assert_same_with_gradient(model(shuffled, x, rows[order]), model(graph, x, rows), rows)
    assert torch.autograd.grad(model(graph, x, rows).square().sum(), rows)[0].abs().sum(1).min() > 0


@every_model
def test_repeats_their_values_and_loops_count(name, options):
    model, x = build(name, direction="both", **options), torch.randn(2, 5)
    payments = [([0], [1.0]), ([0] * 3, [1.0] * 3), ([0], [3.0]), ([0] * 3, [-2.0, 1.0, 4.0]), ([0, 1], [1.0, 1.0])]
    outputs = [
        model(make_graph(payers, [1] * len(payers), 2), x, torch.tensor(amounts)[:, None].repeat(1, 2))[1]
        for payers, amounts in payments
    ]
    assert torch.pdist(torch.stack(outputs)).min() > 1e-3


@every_model
def test_an_undirected_edge_may_be_stored_once_or_both_ways(name, options):
    model, x, rows = build(name, **options), torch.randn(9, 5), torch.randn(30, 2)
    u, v = torch.randint(9, (2, 30)).sort(0).values
    proper = u != v
    twice = make_graph(torch.cat([u, v[proper]]), torch.cat([v, u[proper]]), 9)
    assert_close(model(twice, x, torch.cat([rows, rows[proper]])), model(make_graph(u, v, 9), x, rows))


@every_model
def test_a_shuffled_batch_that_shares_patterns_gives_the_same_outputs(name, options, awkward_graph):
    model = build(name, direction="both", readout="sum", **options)
    whole, members = dgl.batch([awkward_graph(n, 2 * n) for n in (10, 25, 6, 14)]), torch.tensor([3, 0, 1])
    x, rows, (batch, nodes) = torch.randn(55, 5), torch.randn(whole.num_edges(), 2), select_graphs(whole, members)
    structure_of(whole).share_with(batch, members)
    assert_close(model(batch, x[nodes], rows[batch.edata[dgl.EID]]), model(whole, x, rows)[members], atol=1e-4, rtol=0)


def test_the_mlp_ignores_edge_features_and_has_no_weights_for_them():
    model, plain = build("mlp"), zoo.build("mlp", in_feats=5, out_feats=3).eval()
    plain.load_state_dict(model.state_dict())
    graph, x = make_graph([0], [1], 2), torch.randn(2, 5)
    assert torch.equal(model(graph, x, torch.randn(1, 2)), plain(graph, x))


@pytest.mark.parametrize(
    ("edge_feats", "rows", "error", "message"),
    [
        (2, None, ValueError, r"missing.*Pass \[3, 2\]"),
        (0, torch.ones(3, 4), ValueError, "Build with edge_feats=4"),
        (2, torch.ones(6, 2), ValueError, r"must be \[3, 2\].*Got \[6, 2\]"),
        (1, torch.ones(3), ValueError, r"must be \[3, 1\]"),
        (1, [[1.0]] * 3, TypeError, "must be a tensor"),
    ],
)
def test_wrong_edge_features_are_refused(edge_feats, rows, error, message):
    model = zoo.build("sgt", in_feats=8, out_feats=1, edge_feats=edge_feats)
    for module in (model, nn.SparseAttention(8, edge_feats=edge_feats), nn.GraphFilter(8, 8, edge_feats=edge_feats)):
        with pytest.raises(error, match=message):
            module(make_graph([0, 0, 1], [1, 1, 2], 3), torch.ones(3, 8), rows)


def test_a_users_part_gets_the_encoded_rows_if_it_states_their_width(awkward_graph):
    class Reader(torch.nn.Module):
        edge_feats = 8

        def forward(self, graph, x, edge_features):
            assert isinstance(graph, DGLGraph)
            seen.append(edge_features)
            return x

    class Blind(torch.nn.Module):
        def forward(self, graph, x):
            return x

    model, graph, seen = build("sgt"), awkward_graph(), []
    model.blocks[0].attention, model.blocks[1].attention = Reader(), Blind()
    model(graph, torch.randn(40, 5), rows := torch.randn(graph.num_edges(), 2))
    assert_close(seen, [model.edge_encoder(rows)])
