"""The benchmarks' replayed steps, against the same steps run one op at a time."""

import copy
import random
import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import zoo

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
Replay = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "replay.py"))["Replay"]


def replay_of(model):
    def step(graph, *inputs):
        loss = model(graph, *inputs).square().mean()
        return loss.detach(), *torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    return Replay(model, step)


def check_calls(replay, graph, calls=5, edge_feats=0):
    """On new inputs and weights each time."""
    for seed in range(calls):
        inputs = [torch.randn(graph.num_nodes(), 5), *[torch.randn(graph.num_edges(), 3)] * bool(edge_feats)]
        found = []
        for call in (replay, replay.step):
            torch.manual_seed(seed)
            random.seed(seed)
            found.append(copy.deepcopy(call(graph, *(x.cuda() for x in inputs))))
        assert_close(*found, atol=1e-4, rtol=1e-3)
        next(replay.model.parameters()).detach().mul_(0.9)


def build(name="sgt-rpearl", **options):
    return zoo.build(name, in_feats=5, out_feats=3, num_layers=2, dropout=0.2, **options).cuda()


@pytest.mark.parametrize("edge_feats", [0, 3])
@pytest.mark.parametrize("name", zoo.names())
def test_replayed_steps_give_the_same_gradients(awkward_graph, name, edge_feats):
    replay, graphs = replay_of(build(name, edge_feats=edge_feats)), [awkward_graph(300), awkward_graph(100)]
    for graph in graphs * 2:
        check_calls(replay, graph, 3, edge_feats)
    assert len(replay) == 2


def test_a_change_to_the_model_or_the_graph_is_seen(awkward_graph):
    replay, graph = replay_of(model := build("sgt")), awkward_graph(300)
    check_calls(replay, graph)
    for change in (model.eval, lambda: graph.add_edges([0, 1], [7, 9]), lambda: model.head.double().float()):
        change()
        calls = [replay(graph, torch.ones(300, 5).cuda())[0].clone(), replay.step(graph, torch.ones(300, 5).cuda())[0]]
        assert_close(*calls)
        check_calls(replay, graph)
        assert len(replay) == 1


class Shaken(torch.nn.Module):
    def forward(self, x):
        return x * random.random()


@pytest.mark.parametrize("cause", ["a user's layer", "a hook", "a wait", "a generator's state"])
def test_what_cannot_be_replayed_runs_step_by_step(awkward_graph, monkeypatch, cause):
    model, graph = build(norm_limit=1.0 if cause == "a wait" else None), awkward_graph(300)
    if cause == "a user's layer":
        model.head = torch.nn.Sequential(model.head, Shaken())
    if cause == "a hook":
        model.head.register_forward_hook(lambda module, inputs, y: y * random.random())
    if cause == "a generator's state":  # which recomputing groups of probes reads. Some versions of torch allow it
        monkeypatch.setattr("dgl_gt.nn.encodings._GROUP_FLOATS", 1)
    check_calls(replay := replay_of(model), graph)
    assert len(replay) == 0 or cause == "a generator's state"
