"""A user's model in the trainer."""

import pytest
import torch
from torch.testing import assert_close

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import dgl
from dgl_gt.graph.build import graph_sizes, original_ids
from zoo.models import registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))


def marked_graphs(level):
    """Directed graphs in which each edge holds the difference of its two ends' own marks."""
    graphs = [
        dgl.rand_graph(*((200, 1500) if level == "node" else (10, 40))) for _ in range(1 if level == "node" else 24)
    ]
    for graph in graphs:
        graph.ndata["mark"] = mark = torch.randn(graph.num_nodes(), 2)
        graph.edata["gap"] = mark[graph.edges()[0]] - mark[graph.edges()[1]]
    return datasets.from_graph(
        graphs[0] if level == "node" else graphs, torch.arange(200 if level == "node" else 24) % 2
    )


@pytest.mark.parametrize("level", ["node", "graph"])
@pytest.mark.parametrize("name", ["gcn", "sgt-rpearl"])
def test_a_wrapper_trains_as_the_built_in_does(name, level):
    zoo.register("wrapper")(
        lambda in_feats, out_feats, **options: zoo.build(name, in_feats=in_feats, out_feats=out_feats, **options)
    )
    data = marked_graphs(level)
    wrapped, plain = (zoo.train(data, model, epochs=2, seed=3, hidden=8).pipeline for model in ("wrapper", name))
    assert_close(wrapped.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert torch.equal(wrapped(data.graph, data.features), plain(data.graph, data.features))


@pytest.mark.filterwarnings("ignore")  # torch.compile warns of its own workings
@pytest.mark.parametrize("compiled", ["pipeline", "model", "builder"])
def test_a_compiled_model_is_saved(compiled, tmp_path):
    @zoo.register("compiled")
    def build(in_feats, out_feats):
        model = zoo.build("mlp", in_feats=in_feats, out_feats=out_feats)
        model.head = torch.compile(model.head, backend="eager")
        return model

    data = marked_graphs("node")
    pipeline = zoo.train(data, "compiled" if compiled == "builder" else "mlp", epochs=1).pipeline
    expected = pipeline(data.graph, data.features)
    if compiled == "model":
        pipeline.model = torch.compile(pipeline.model, backend="eager")
    zoo.save(torch.compile(pipeline, backend="eager") if compiled == "pipeline" else pipeline, tmp_path / "model")
    assert_close(zoo.load(tmp_path / "model")(data.graph, data.features), expected)


@pytest.mark.parametrize("protocol", ["paper", "full"])
@pytest.mark.parametrize("level", ["node", "graph"])
def test_own_node_and_edge_data_reach_the_model(level, protocol):
    checked = set()

    @zoo.register("reader")
    class Reader(torch.nn.Linear):
        def __init__(self, in_feats, out_feats):
            super().__init__(in_feats, out_feats)

        def forward(self, graph, x):
            (source, target), mark = graph.edges(), graph.ndata["mark"]
            assert torch.equal(mark, data.graph.ndata["mark"][original_ids(graph)])
            assert torch.equal(graph.edata["gap"], mark[source] - mark[target])
            checked.add((self.training, graph.num_edges() > 0))
            rows = super().forward(x)
            return (
                rows if level == "node" else torch.stack([g.mean(0) for g in rows.split(graph_sizes(graph).tolist())])
            )

    data = marked_graphs(level)
    zoo.train(data, "reader", protocol=protocol, fraction=0.5, batch_size=4, epochs=2)
    assert checked == {(True, True), (False, True)}
