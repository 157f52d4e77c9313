"""What a researcher does to a model: subclass its layers, swap in modules, and train it in several processes."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import zoo
from dgl_gt import DGLGraph, dgl, nn
from dgl_gt.graph.build import induced_subgraph, select_graphs
from dgl_gt.inference import infer
from zoo.models import registry


def block_sizes(module):
    sizes = []
    module.register_forward_hook(lambda _, __, out: sizes.append(len(out)))
    return sizes


def test_a_subclass_runs_its_own_forward_and_keeps_blocked_prediction(awkward_graph):
    class Centred(nn.SparseAttention):
        def forward(self, graph, x):
            return super().forward(graph, x - x.mean(0)) * (graph.in_degrees() < 0)[:, None]

    graph, x, attention = awkward_graph(), torch.randn(40, 5), Centred(64, hops=2)
    model, sizes = nn.GraphTransformer(5, 3, [nn.TransformerBlock(attention)]), block_sizes(attention.heads[0])
    block, h = model.blocks[0], model.input(x)
    without_attention = model.head(model.norm(block.ffn(block.norm2(h), h)))
    assert_close(infer(model, graph, x, block_rows=16).outputs, without_attention)
    assert sizes == [16, 16, 8]


def test_a_module_runs_in_blocks_only_if_it_says_that_it_can(awkward_graph):
    class Centred(torch.nn.Module):
        def forward(self, x, residual):
            return x - x.mean(0)

    class Doubled(nn.layers.FeedForward):
        def forward(self, x, residual):
            return 2 * x

    model, graph, x = zoo.build("sgt", in_feats=5, out_feats=3).eval(), awkward_graph(), torch.randn(40, 5)
    model.blocks[0].ffn, model.blocks[1].ffn = Centred(), Doubled(64, 8, 0.0)
    expected, sizes = model(graph, x), [block_sizes(block.ffn) for block in model.blocks]
    assert_close(infer(model, graph, x, block_rows=30).outputs, expected)
    assert sizes == [[40], [30, 10]]


@pytest.mark.needs_dgl
def test_a_plain_module_is_an_attention_layer_and_sees_the_users_data(awkward_graph):
    class Gated(torch.nn.Module):
        def forward(self, graph, x):
            assert isinstance(graph, DGLGraph)
            return dgl.ops.u_mul_e_sum(graph, x, graph.edata["gate"])

    with pytest.raises(ValueError, match="Pass hidden"):
        nn.TransformerBlock(Gated())
    block, graph, x = nn.TransformerBlock(Gated(), hidden=8), awkward_graph(), torch.randn(40, 8)
    graph.edata["gate"], (u, v) = torch.rand(graph.num_edges(), 1), graph.edges()
    y = x.index_add(0, v, block.norm1(x)[u] * graph.edata["gate"])
    assert_close(infer(block, graph, x, block_rows=7).outputs, block.ffn(block.norm2(y), y))


def test_infer_runs_a_networks_own_forward(awkward_graph):
    class Constant(nn.GraphTransformer):
        def forward(self, graph, x):
            return super().forward(graph, x) * 0 + 7

    model = Constant(5, 3, [nn.TransformerBlock(nn.DenseAttention(8))])
    assert infer(model, awkward_graph(), torch.randn(40, 5)).outputs.unique().tolist() == [7]


def test_data_follow_their_nodes_and_edges(awkward_graph):
    batch = dgl.batch([awkward_graph(n) for n in (10, 20, 15)])
    batch.ndata["mine"], batch.edata["ends"] = torch.arange(45) * 10, torch.stack(batch.edges(), 1) * 10
    part = induced_subgraph(select_graphs(batch, torch.tensor([2, 0]))[0], torch.arange(0, 25, 2))
    assert part.ndata["mine"].tolist() == [*range(300, 450, 20), *range(10, 100, 20)]
    assert torch.equal(part.edata["ends"], part.ndata["mine"][torch.stack(part.edges(), 1)])


@pytest.mark.needs_dgl
def test_a_samplers_blocks_get_advice_that_works(awkward_graph):
    model, graph, seeds = zoo.build("sgt", in_feats=5, out_feats=3), awkward_graph(), torch.tensor([0, 4])
    nodes, _, blocks = dgl.dataloading.NeighborSampler([3, 3]).sample(graph, seeds)
    for given in (blocks, blocks[0]):
        with pytest.raises(ValueError, match="ShaDowKHopSampler"):
            model(given, torch.randn(len(nodes), 5))
    nodes, _, subgraph = dgl.dataloading.ShaDowKHopSampler([3, 3]).sample(graph, seeds)
    assert model(subgraph, torch.randn(len(nodes), 5)).shape == (len(nodes), 3)


DISTRIBUTED = """
import itertools, sys, torch, zoo
from dgl_gt.graph import make_graph
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(0)
given = [(make_graph(*torch.randint(n, (2, 4 * n)), n), torch.randn(n, 5), torch.randn(4 * n, 2)) for n in (30, 45)]
for name, edge_feats in itertools.product(zoo.names(), (0, 2)):
    model = zoo.build(name, in_feats=5, out_feats=3, direction="both", edge_feats=edge_feats).eval()
    inputs = [each if edge_feats else each[:2] for each in given]
    expected = torch.autograd.grad(sum(model(*each).mean() for each in inputs) / 2, list(model.parameters()))
    shared = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(2):
        model.zero_grad()
        shared(*inputs[rank]).mean().backward()
    torch.testing.assert_close([each.grad for each in model.parameters()], list(expected), atol=1e-4, rtol=1e-4)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_two_processes_average_their_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    processes = [subprocess.Popen([sys.executable, "-c", DISTRIBUTED, rank, tmp_path / "meeting"]) for rank in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.needs_dgl
def test_the_example_trains_both_swaps(monkeypatch, capsys):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))
    monkeypatch.setattr(sys, "argv", ["own_parts.py", "--quick"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/own_parts.py"), run_name="__main__")
    scores = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert min(float(scores[name]) for name in ("sgt-degree", "sgt-gat")) > 0.6
