import numpy as np
import pytest
import torch

import dgl_gt_datasets as datasets
import zoo
from dgl_gt.nn import attention_constants
from dgl_gt.nn.attention import Heads

TRANSFORMERS = [name for name in zoo.names() if name.split("-")[0] in ("gt", "sgt", "exphormer")]
LIMIT = 0.8


@pytest.fixture(scope="module")
def data():
    return datasets.load("sphere", num_nodes=80)


def trained(name, data, **options):
    torch.manual_seed(0)
    model = zoo.build(name, in_feats=3, out_feats=4, hidden=16, num_layers=2, num_heads=2, **options)
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.02), []
    for _ in range(25):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(data.graph, data.features), data.labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    return model.eval()


def largest_norms(matrices):
    """Of Q, K and V, over a list of ``[3, F, F]``."""
    return np.linalg.svd(torch.stack(matrices).detach().double().numpy(), compute_uv=False).max(axis=(0, 2))


@pytest.mark.parametrize("direction", ["undirected", "both"])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_the_limit_holds_after_training(name, direction, data):
    model = trained(name, data, norm_limit=LIMIT, direction=direction)
    heads = [module for module in model.modules() if isinstance(module, Heads)]
    assert (largest_norms([h.qkv for h in heads]) > 1.2 * LIMIT).all()  # so the limit has work to do
    assert largest_norms([h.maps() for h in heads]) == pytest.approx([LIMIT] * 3, rel=1e-5)
    assert attention_constants(model) == pytest.approx([LIMIT] * 3, rel=1e-5)

    # The bounded maps are the ones that run: as plain weights with no limit, they give the same output.
    with torch.no_grad():
        bounded = model(data.graph, data.features)
        for h in heads:
            h.qkv.copy_(h.maps())
            h.norm_limit = None
        torch.testing.assert_close(model(data.graph, data.features), bounded)


def test_the_constants_of_an_unbounded_model_are_its_largest_singular_values(data):
    model = trained("gt", data)
    weights = [weight for name, weight in model.named_parameters() if name.endswith("qkv")]
    assert attention_constants(model) == pytest.approx(largest_norms(weights))
