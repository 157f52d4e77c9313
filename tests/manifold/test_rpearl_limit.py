"""RPEARL on samples of a manifold, against the limit in which a node's neighbours are an average of all nodes."""

import torch
import torch.nn.functional as F

from dgl_gt import nn
from dgl_gt.graph import make_graph, structure_of
from dgl_gt.manifold import Sphere, bandwidth_for_degree, kernel_graph


def limit(layer, count):
    """On a uniform sample, a normalised shift of independent signals tends to their expectation."""
    h = layer.signals(structure_of(make_graph([], [], 20_000)), range(layer.eval_probes))
    for depth, (each, activation) in enumerate(zip(layer.gnn.filters, layer.gnn.activations, strict=True)):
        y = F.linear(h, each.weight[0], each.bias) + F.linear(h.mean((0, 1)), each.weight[1:].sum(0))
        h = activation(y) + (h if depth else 0)
    return layer.normalize(layer.project(h[:count].mean(1)))


@torch.no_grad()
def test_the_encoding_converges_as_the_sample_grows():
    layer, points, errors = nn.RPEARL(32).eval(), Sphere().sample(3200), []
    expected = limit(layer, 200)
    for count, degree in ((200, 8), (800, 24), (3200, 72)):  # the bandwidth shrinks, and the degree grows
        sample = points[:count]
        graph = kernel_graph(
            Sphere(), sample, bandwidth_for_degree(sample, degree, 2), cutoff=2, allow_disconnected=True
        )
        errors.append(float((layer(graph.graph)[:200] - expected).norm() / expected.norm()))
    assert errors[1] < 0.75 * errors[0] and errors[2] < 0.75 * errors[1], errors
    assert errors[2] < 0.05
