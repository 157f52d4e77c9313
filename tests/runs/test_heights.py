import pytest
import torch
from torch.testing import assert_close

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import dgl
from dgl_gt.features.heights import heights
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt.graph import make_graph, structure_of

LIKE = torch.empty(0)


def citations(count, seed=0):
    """Each node cites three of the twenty before it."""
    rng = torch.Generator().manual_seed(seed)
    sources = torch.arange(20, count).repeat(3)
    return sources, sources - torch.randint(1, 21, sources.shape, generator=rng)


def test_heights_converge_to_the_least_squares_solution(awkward_graph, dense_adjacency):
    matrix = dense_adjacency(graph := awkward_graph(), loops=False).double()
    shift = matrix / (matrix.sum(1, keepdim=True) * matrix.sum(0)).sqrt().clamp(min=1)
    targets, sources = shift.nonzero().T
    gaps, weights = torch.eye(40).double()[sources] - torch.eye(40)[targets], shift[targets, sources, None].sqrt()
    solution = torch.linalg.pinv(weights * gaps) @ weights
    found = heights(structure_of(graph), 400, LIKE).double()
    assert_close(gaps @ found[:, 2:], gaps @ solution, atol=2e-3, rtol=0)
    assert_close(found[:, :2].float(), heights(structure_of(graph), 100, LIKE)[:, 1:])


def test_a_batch_or_a_few_wanted_nodes_change_nothing():
    first, second = make_graph(*citations(4000), 4001), make_graph(*citations(50, 1), 50)
    alone = [heights(structure_of(graph), 32, LIKE) for graph in (first, second)]
    assert_close(heights(structure_of(dgl.batch([first, second])), 32, LIKE), torch.cat(alone))
    assert not alone[0][4000].any()
    preprocess, x = Preprocessor(2, {"directed": True, "hops": 2, "height_steps": 32}), torch.randn(4001, 2)
    assert_close(preprocess(first, x, nodes := torch.tensor([70, 3900])), preprocess(first, x)[nodes])


def test_heights_tell_an_order_that_no_neighbourhood_shows(tmp_path):
    """Many separate fields of 300 papers, so that a node's surroundings do not give it away."""
    edges = torch.cat([torch.stack(citations(300, field), 1) + 300 * field for field in range(8)])
    data = datasets.from_graph(edges.numpy(), (torch.arange(2400) % 300 // 75).numpy(), directed=True)
    options = {"known_labels": False, "context_hops": 1, "epochs": 40}
    plain, run = (zoo.train(data, "mlp", context_height_steps=steps, **options) for steps in (0, 256))
    assert plain.metrics["test"] < 0.6 and run.metrics["test"] > 0.85
    zoo.save(run.pipeline, tmp_path / "model")
    assert_close(zoo.load(tmp_path / "model")(data.graph, data.features), run.pipeline(data.graph, data.features))


def test_an_undirected_graph_has_no_heights():
    with pytest.raises(ValueError, match="the graph is undirected"):
        zoo.train(datasets.from_graph([[0, 1], [1, 2]] * 2, [0, 1] * 10, directed=False), context_height_steps=8)
