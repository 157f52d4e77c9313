import pytest
import torch
from torch.testing import assert_close

import zoo
from dgl_gt import dgl, nn
from dgl_gt.nn import weights

CASES = [(name, {}) for name in zoo.names() if "num_heads" in zoo.options(name)]
CASES += [("sgt", {"hops": 2}), ("sgt", {"hops": 2, "max_neighbors": 5})]


@pytest.fixture
def batch(awkward_graph, monkeypatch):
    """In several blocks, and each in several pieces."""
    monkeypatch.setattr(weights, "_BLOCK_ROWS", 16)
    monkeypatch.setattr(weights, "_FLOATS_AT_ONCE", 64 * 50)
    return dgl.batch([awkward_graph(25, 40), awkward_graph(12, 9)])


def matrices(found, layers, heads, size=39):
    """``[layer, head, target, source]``."""
    places = found.layer, found.head, found.target, found.source
    assert len(torch.stack(places, 1).unique(dim=0)) == len(found.weight)
    return torch.zeros(layers, heads, size, size).index_put(places, found.weight)


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
@pytest.mark.parametrize("edge_feats", [0, 2])
def test_weights_add_up_to_one_and_rebuild_each_layers_output(name, options, edge_feats, batch):
    options = {"num_layers": 2, "direction": "both", "attention_dropout": 0.5, **options}
    model = zoo.build(name, in_feats=5, out_feats=3, edge_feats=edge_feats, **options)
    layers, seen = [each for each in model.modules() if isinstance(each, nn.attention.Attention)], []
    inputs = batch, torch.randn(37, 5), torch.randn(batch.num_edges(), 2) if edge_feats else None
    for heads in (heads for layer in layers for heads in layer.heads if edge_feats and heads.edge_maps is not None):
        heads.edge_maps.data[1] = 0  # edges then change the weights, and not the values
    count = layers[0].heads[0].num_heads
    found = nn.attention_weights(model, *inputs)
    whole = matrices(found, 2, count * len(layers[0].heads))
    assert model.training and torch.equal(found.virtual, (found.source >= 37) | (found.target >= 37))
    assert found.virtual.any() == (name == "exphormer")
    assert_close(whole.sum(3), whole.any(3).float())

    for layer in layers:
        layer.register_forward_hook(lambda _, given, out: seen.append((given[1], out)))
    model.eval()(*inputs)
    for layer, own, (x, out) in zip(layers, whole, seen, strict=True):
        parts = zip(layer.heads, own[:, : len(x), : len(x)].split(count), strict=True)
        rebuilt = sum(heads.out(torch.einsum("hij,jhd->ihd", w, heads.columns(x)[1]).flatten(1)) for heads, w in parts)
        assert_close(rebuilt, out, atol=1e-4, rtol=1e-4)

    some = matrices(nn.attention_weights(model, *inputs, targets=[30, 0, 30, 17]), *whole.shape[:2])
    assert_close(some, whole * torch.isin(torch.arange(39), torch.tensor([0, 17, 30]))[:, None])


def test_too_many_weights_are_refused_before_the_model_runs(batch, monkeypatch):
    model, x = zoo.build("gt", in_feats=5, out_feats=3), torch.randn(37, 5)
    monkeypatch.setattr(weights, "available_bytes", lambda: 100_000)
    assert len(nn.attention_weights(model, batch, x, targets=[0, 36]).weight) == (25 + 12) * 4 * 2
    assert not len(nn.attention_weights(model, batch, x, targets=[]).weight)
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(MemoryError, match=r"the 6,152 attention weights.*targets"):
        nn.attention_weights(model, batch, x)


@pytest.mark.parametrize(
    ("name", "targets", "message"),
    [
        ("gcn", None, "no attention layer"),
        ("sgt", [37], r"0\.\.36, got 37"),
        ("sgt", [-1], "got -1"),
        ("sgt", [True], "mask"),
    ],
)
def test_mistakes(name, targets, message, batch):
    with pytest.raises(ValueError, match=message):
        nn.attention_weights(zoo.build(name, in_feats=5, out_feats=3), batch, torch.randn(37, 5), targets=targets)
