"""``repeats`` against a deeper model whose layers are given equal weights."""

import re

import pytest
import torch
from torch.testing import assert_close

import zoo
from dgl_gt import nn
from dgl_gt.inference import infer
from dgl_gt.inference.duration import attention_seconds
from dgl_gt.inference.meter import cells_of
from dgl_gt.inference.scope import hops_of
from zoo.models.builders import BUILT_IN

FILTERS = ("mlp", "gcn", "tagcn")


def pair(name, **options):
    """Two layers three times over, six layers with those weights, and for each of their names the original's."""
    once, options = int(name in FILTERS), {"in_feats": 5, "out_feats": 3, "hidden": 8, **options}
    torch.manual_seed(0)
    tied = zoo.build(name, num_layers=once + 2, repeats=3, **options).eval()
    deep = zoo.build(name, num_layers=once + 6, **options).eval()

    def original(match):
        return f"{match[1]}.{min(int(match[2]), once + (int(match[2]) - once) % 2)}"

    origins = {key: re.sub(r"^(blocks|stack\.\w+)\.(\d+)", original, key) for key in deep.state_dict()}
    deep.load_state_dict({key: tied.state_dict()[origin] for key, origin in origins.items()})
    return tied, deep, origins


@pytest.mark.parametrize("name", BUILT_IN)
def test_outputs_gradients_and_reach_are_those_of_the_deeper_model(name, awkward_graph, tmp_path):
    tied, deep, origins = pair(name, direction="both", **({"residual": True} if name in FILTERS else {}))
    graph, x = awkward_graph(), torch.randn(40, 5)
    (y := tied(graph, x)).square().sum().backward()
    (expected := deep(graph, x)).square().sum().backward()
    assert_close(y, expected)
    for key, parameter in tied.named_parameters():
        copies = [each.grad for other, each in deep.named_parameters() if origins[other] == key]
        assert_close(parameter.grad, sum(copies), atol=1e-3, rtol=1e-3)
    assert (hops_of(tied), cells_of(tied, 40)) == (hops_of(deep), cells_of(deep, 40))
    zoo.save(tied, tmp_path / "model")
    assert_close(infer(zoo.load(tmp_path / "model"), graph, x, block_rows=7).outputs, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["gt", "sgt", "sgt-hybrid", "exphormer"])
def test_each_turn_has_its_own_attention_weights(name, awkward_graph, monkeypatch):
    monkeypatch.setattr(nn.weights, "_BLOCK_ROWS", 16)
    graph, x = awkward_graph(), torch.randn(40, 5)
    found, expected = (nn.attention_weights(model, graph, x) for model in pair(name, direction="both")[:2])
    assert_close(tuple(found), tuple(expected))
    assert found.layer.unique().tolist() == list(range(6))


def test_the_time_estimate_counts_each_turn(awkward_graph):
    tied, deep, _ = pair("gt")
    assert attention_seconds(tied, awkward_graph()) == attention_seconds(deep, awkward_graph()) > 0


def test_repeats_of_nothing_are_refused():
    with pytest.raises(ValueError, match="repeats needs num_layers above 1"):
        zoo.build("gcn", in_feats=5, out_feats=3, num_layers=1, repeats=2)
    with pytest.raises(ValueError, match="repeats must be"):
        zoo.build("sgt", in_feats=5, out_feats=3, repeats=0)
