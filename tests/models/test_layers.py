import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import zoo
from dgl_gt import dgl, nn
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.inference import infer
from dgl_gt.nn import encodings

every_direction = pytest.mark.parametrize("direction", ["undirected", "forward", "both"])


def directed_matrices(matrix, direction):
    return {"undirected": [torch.maximum(matrix, matrix.T)], "forward": [matrix], "both": [matrix, matrix.T]}[direction]


def normalised(matrix, aggregation):
    if aggregation == "laplacian":
        return matrix.sum(1).diag() - matrix
    rows, columns = (matrix.sum(axis).pow(-1).nan_to_num(posinf=0) for axis in (1, 0))
    return {"sum": matrix, "mean": rows[:, None] * matrix, "symmetric": rows.sqrt()[:, None] * matrix * columns.sqrt()}[
        aggregation
    ]


@every_direction
@pytest.mark.parametrize("aggregation", ["symmetric", "mean", "sum", "laplacian"])
@pytest.mark.parametrize("in_feats", [2, 9])
def test_filter_is_a_polynomial_of_the_shift(direction, aggregation, in_feats, awkward_graph, dense_adjacency):
    graph, layer, x = awkward_graph(), nn.GraphFilter(in_feats, 4, 2, aggregation, direction), torch.randn(40, in_feats)
    graph.edata["weight"] = torch.rand(graph.num_edges())
    shifts = [normalised(m, aggregation) for m in directed_matrices(dense_adjacency(graph, loops=False), direction)]
    powers = [torch.eye(40).double()] + [shift.matrix_power(k) for shift in shifts for k in (1, 2)]
    expected = (
        sum(power @ x.double() @ w.T.double() for power, w in zip(powers, layer.weight, strict=True)) + layer.bias
    )
    assert_close(layer(graph, x).double(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("in_feats", [2, 9])
def test_a_filter_without_a_self_path_lacks_only_that_term(in_feats, awkward_graph):
    graph, x = awkward_graph(), torch.randn(40, in_feats)
    whole, rest = (nn.GraphFilter(in_feats, 4, 2, "quarter", "both", self_path=own) for own in (True, False))
    rest.load_state_dict({"weight": whole.weight[1:], "bias": whole.bias})
    assert_close(rest(graph, x), whole(graph, x) - x @ whole.weight[0].T, atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="order 0 has only its self path"):
        nn.GraphFilter(in_feats, 4, 0, self_path=False)


@pytest.mark.parametrize("self_path", [False, True])
def test_without_a_self_path_a_node_is_known_by_what_it_points_to(self_path):
    """0 and 1 both point to 2 alone, so their own features cannot even weigh their neighbours."""
    model = zoo.build("sgt-hybrid", in_feats=5, out_feats=3, direction="reverse", self_path=self_path).eval()
    y = model(make_graph([0, 1, 2, 4], [2, 2, 3, 0], 5), torch.randn(5, 5))
    assert torch.allclose(y[0], y[1], atol=1e-5) != self_path


@pytest.mark.parametrize("in_feats", [2, 9])
@pytest.mark.needs_dgl
def test_gcn_layer_matches_dgls(in_feats, awkward_graph):
    graph, layer, x = awkward_graph(), nn.GraphConv(in_feats, 4, "forward"), torch.randn(40, in_feats)
    stock = dgl.nn.GraphConv(in_feats, 4, weight=False, bias=False)
    expected = stock(dgl.to_simple(dgl.add_self_loop(graph)), x, weight=layer.weight[0].T) + layer.bias
    assert_close(layer(graph, x), expected)


@every_direction
def test_sparse_attention_layer_matches_torchs_masked_attention(direction, awkward_graph, dense_adjacency):
    graph, layer, x = awkward_graph(), nn.SparseAttention(64, 4, hops=2, direction=direction), torch.randn(40, 64)
    expected = 0
    for heads, matrix in zip(layer.heads, directed_matrices(dense_adjacency(graph), direction), strict=True):
        stock = torch.nn.MultiheadAttention(64, 4)
        stock.in_proj_weight.data = heads.qkv.flatten(0, 1)
        stock.out_proj.load_state_dict(heads.out.state_dict())
        expected += stock(x, x, x, attn_mask=(matrix + torch.eye(40)).matrix_power(2) == 0)[0]
    assert_close(layer(graph, x), expected)


@every_direction
def test_a_hybrid_block_adds_a_self_path_a_convolution_and_attention(direction, awkward_graph, dense_adjacency):
    model = zoo.build("sgt-hybrid", in_feats=1, out_feats=1, direction=direction)
    graph, block, x = awkward_graph(), model.blocks[0], torch.randn(40, 32)
    matrices = [m.float() for m in directed_matrices(dense_adjacency(graph, loops=False), direction)]
    y = F.linear(x, block.local.weight[0], block.local.bias)
    for matrix, weight, heads in zip(matrices, block.local.weight[1:], block.attention.heads, strict=True):
        shift = (matrix / (matrix.sum(1, keepdim=True) * matrix.sum(0)) ** 0.25).nan_to_num()
        q, k, v = (x @ heads.qkv.mT).unflatten(2, (2, 16)).transpose(1, 2)
        mixed = (q @ k.mT / 4).masked_fill(matrix == 0, -torch.inf).softmax(2).nan_to_num() @ v
        y = y + shift @ x @ weight.T * matrix.any(1).sum() / shift.sum() + mixed.transpose(0, 1).flatten(1)
    assert_close(block.eval()(graph, x), x + block.out(F.layer_norm(y, [32]).relu()), atol=1e-4, rtol=1e-4)


def test_rpearl_in_checkpointed_groups_is_the_same(awkward_graph, monkeypatch):
    graph, layer, results = awkward_graph(), nn.RPEARL(8, probes=5).eval(), []
    for floats in (2**25, 2 * 40 * 16):
        monkeypatch.setattr(encodings, "_GROUP_FLOATS", floats)
        out = layer(graph)
        results.append([out, *torch.autograd.grad(out[:, 0].square().sum(), list(layer.parameters()))])
    assert_close(*results, atol=1e-4, rtol=1e-4)
    assert not torch.equal(layer.train()(graph), layer(graph))


def test_a_transformer_matches_torchs_encoder_layers(awkward_graph, dense_adjacency):
    class Degrees(torch.nn.Module):
        def forward(self, graph, x):
            return graph.in_degrees()[:, None] * torch.linspace(0, 1, 64)

    blocks = [nn.TransformerBlock(nn.SparseAttention(64, direction="forward")) for _ in range(2)]
    model, graph, x = nn.GraphTransformer(5, 3, blocks, Degrees()), awkward_graph(), torch.randn(40, 5)
    h = (
        F.linear(x, *model.input.parameters())
        + graph.edges()[1].bincount(minlength=40)[:, None] * torch.arange(64) / 63
    )
    for block in blocks:
        stock, (heads,) = torch.nn.TransformerEncoderLayer(64, 4, 128, 0.0, norm_first=True), block.attention.heads
        stock.self_attn.in_proj_weight.data = heads.qkv.flatten(0, 1)
        pairs = (stock.self_attn.out_proj, heads.out), (stock.linear1, block.ffn.up), (stock.linear2, block.ffn.down)
        for theirs, ours in pairs:
            theirs.load_state_dict(ours.state_dict())
        h = stock(h, dense_adjacency(graph) + torch.eye(40) == 0)
    expected = F.linear(F.layer_norm(h, [64]), *model.head.parameters())
    assert_close(model(graph, x), expected)
    assert_close(infer(model, graph, x, block_rows=7).outputs, expected)


def skip_link_graphs(count):
    """Randomly relabelled copies of two 4-regular graphs, which message passing alone cannot tell apart."""
    labels, graphs = torch.arange(count) % 2, []
    for label in labels:
        order = torch.randperm(13)
        graphs.append(make_graph(order.repeat(2), torch.cat([order.roll(1), order.roll((2, 5)[label])]), 13))
    return dgl.batch(graphs), torch.ones(13 * count, 1), labels


def test_rpearl_tells_circular_skip_link_graphs_apart_and_gcn_cannot():
    options = {"in_feats": 1, "out_feats": 2, "readout": "mean", "dropout": 0.0, "num_layers": 1}
    model = zoo.build("sgt-rpearl", **options, probes=32, eval_probes=256, probe_mean=0.0, pe_layers=2, pe_order=2)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(250):
        graph, x, labels = skip_link_graphs(16)
        optimizer.zero_grad()
        F.cross_entropy(model(graph, x), labels).backward()
        optimizer.step()
    graph, x, labels = skip_link_graphs(100)
    assert (model.eval()(graph, x).argmax(1) == labels).float().mean() >= 0.9
    plain = zoo.build("gcn", **options).eval()(graph, x)
    assert_close(plain, plain[:1].expand_as(plain))


def test_the_encoding_alone_can_be_the_input(awkward_graph):
    model = zoo.build("gt-gnn", in_feats=5, out_feats=3, num_layers=1, encoding_only=True).eval()
    graph, x = awkward_graph(), torch.randn(40, 5)
    assert_close(model(graph, x), model.head(model.norm(model.blocks[0](graph, model.encoding(graph, x)))))


def test_rpearl_starts_too_small_to_drown_the_features(awkward_graph):
    model, graph, x = zoo.build("sgt-rpearl", in_feats=5, out_feats=3), awkward_graph(), torch.randn(40, 5)
    assert 0 < model.encoding(graph).std() < 0.25 * model.input(x).std()


@pytest.mark.parametrize("direction", ["undirected", "both"])
@pytest.mark.parametrize("aggregation", ["symmetric", "mean", "sum"])
def test_a_filter_that_skips_empty_rows_gives_the_same_values_and_gradients(monkeypatch, direction, aggregation):
    torch.manual_seed(0)
    graph = make_graph(torch.randint(60, (150,)), torch.randint(30, 90, (150,)), 200, weights=torch.rand(150))
    layer, x, results = nn.GraphFilter(5, 5, 3, aggregation, direction), torch.randn(200, 2, 5, requires_grad=True), []
    for least in (10**9, 0):
        monkeypatch.setattr("dgl_gt.nn.filters._WORTH_CUTTING", least)
        assert bool(layer._compact_shifts(structure_of(graph), x)) == (not least)
        out = layer(graph, x)
        results.append([out, *torch.autograd.grad(out.square().mean(), [x, *layer.parameters()])])
    assert_close(*results, atol=1e-4, rtol=1e-4)
