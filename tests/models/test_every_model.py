"""Registering a model enrols it here."""

import itertools
import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch._dynamo import lookup_backend
from torch.testing import assert_close

import zoo
from dgl_gt import dgl
from dgl_gt.graph import make_graph
from dgl_gt.inference import infer
from dgl_gt.inference.budget import row_bytes, whole_bytes

NAMES = zoo.names()
DIRECTIONS = ["undirected", "forward", "both"]
CASES = [(name, {}) for name in NAMES] + [("sgt-rpearl", {"hops": 2}), ("sgt", {"hops": 2, "max_neighbors": 5})]
CASES += [(name, {**options, "edge_feats": 2}) for name, options in CASES]
every_model = pytest.mark.parametrize(("name", "options"), CASES, ids=lambda case: str(case).strip("{}"))
every_direction = pytest.mark.parametrize("direction", DIRECTIONS)


def build(name, **options):
    model = zoo.build(name, in_feats=5, out_feats=3, **options).eval()
    with torch.no_grad():
        for parameter in model.parameters():  # no branch may hide behind a small initial weight
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model


def inputs(model, graph, x):
    """A model's arguments. An edge's features come from its ends', so they follow it into any batch or order."""
    if not model.edge_feats:
        return graph, x
    u, v = graph.edges()
    return graph, x, x[u, :2] * x[v, 2:4].sign()


def blocked(model, graph, x, **options):
    edge_features = inputs(model, graph, x)[2] if model.edge_feats else None
    return infer(model, graph, x, edge_features=edge_features, **options)


def close(a, b):
    assert_close(a, b, atol=1e-4, rtol=1e-5)


@every_model
def test_config_round_trip(name, options, awkward_graph):
    model, graph, x = build(name, direction="both", **options), awkward_graph(), torch.randn(40, 5)
    again = zoo.build(**json.loads(json.dumps(zoo.config(model)))).eval()
    again.load_state_dict(model.state_dict())
    assert torch.equal(again(*inputs(model, graph, x)), model(*inputs(model, graph, x)))


def test_checkpoints_load_in_a_new_process(tmp_path, awkward_graph):
    graph, x = awkward_graph(), torch.randn(40, 5)
    save_file({"x": x, "edges": torch.stack(graph.edges())}, tmp_path / "input")
    models = {name: build(name, direction="both") for name in NAMES}
    for name, model in models.items():
        zoo.save(model, tmp_path / f"{name}.safetensors")
    script = """
import zoo
from dgl_gt import dgl
from safetensors.torch import load_file, save_file
given = load_file("input")
graph = dgl.graph(tuple(given["edges"]), num_nodes=40)
save_file({name: zoo.load(f"{name}.safetensors")(graph, given["x"]) for name in zoo.names()}, "output")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    outputs = load_file(tmp_path / "output")
    for name, model in models.items():
        close(outputs[name], model(*inputs(model, graph, x)))


@every_model
@every_direction
@pytest.mark.parametrize("readout", [None, "max"])
def test_finite_on_degenerate_graphs(name, options, direction, readout):
    model = build(name, direction=direction, readout=readout, **options)
    for graph in (make_graph([], [], 5), make_graph([], [], 1), make_graph([0] * 30, range(1, 31), 31)):
        for training in (True, False):
            out = model.train(training)(*inputs(model, graph, torch.ones(graph.num_nodes(), 5)))
            gradients = torch.autograd.grad(out.square().sum(), list(model.parameters()))
            assert out.shape == (1 if readout else graph.num_nodes(), 3)
            assert all(x.isfinite().all() for x in (out, *gradients))


@every_model
@pytest.mark.parametrize("readout", [None, "sum", "mean", "max"])
def test_same_twice_and_alone_or_in_a_batch(name, options, readout, awkward_graph):
    model = build(name, readout=readout, direction="both", **options)
    graphs = [
        awkward_graph(70),
        make_graph([], [], 0),
        awkward_graph(8, 9),
        make_graph([], [], 1),
        awkward_graph(20, 30),
    ]
    features = [torch.randn(graph.num_nodes(), 5) for graph in graphs]
    batch = dgl.batch(graphs)
    together = model(*inputs(model, batch, torch.cat(features)))
    assert torch.equal(together, model(*inputs(model, batch, torch.cat(features))))
    close(together, torch.cat([model(*inputs(model, graph, x)) for graph, x in zip(graphs, features, strict=True)]))


@every_model
@every_direction
def test_relabelling_nodes_with_their_keys_relabels_the_output(name, options, direction, awkward_graph):
    model, graph, x = build(name, direction=direction, **options), awkward_graph(), torch.randn(40, 5)
    order = torch.randperm(40)
    relabelled = make_graph(*(order.argsort()[end] for end in graph.edges()), 40, keys=order)
    close(model(*inputs(model, relabelled, x[order])), model(*inputs(model, graph, x))[order])


@pytest.mark.parametrize(("name", "options"), [case for case in CASES if "edge_feats" not in case[1]], ids=str)
def test_repeats_and_loops_change_nothing_and_the_graph_is_untouched(name, options, awkward_graph):
    model, graph, x = build(name, direction="both", **options), awkward_graph(), torch.randn(40, 5)
    u, v = (torch.cat([end, end[:50], torch.arange(40)]) for end in graph.edges())
    noisy = dgl.graph((u, v))
    assert torch.equal(model(*inputs(model, noisy, x)), model(*inputs(model, graph, x)))
    assert torch.equal(torch.stack(noisy.edges()), torch.stack([u, v]))
    assert not noisy.ndata and not noisy.edata


@every_model
def test_reverse_reads_the_graph_with_its_edges_turned(name, options, awkward_graph):
    forward, reverse = (build(name, direction=each, **options) for each in ("forward", "reverse"))
    reverse.load_state_dict(forward.state_dict())
    graph, *rest = inputs(reverse, awkward_graph(), torch.randn(40, 5))
    close(reverse(graph, *rest), forward(make_graph(*reversed(graph.edges()), 40), *rest))
    close(infer(reverse, graph, *rest, block_rows=7).outputs, reverse(graph, *rest))


@every_model
@every_direction
@pytest.mark.parametrize("readout", [None, "mean"])
def test_any_block_size_equals_the_plain_forward_pass(name, options, direction, readout, awkward_graph):
    model = build(name, direction=direction, readout=readout, **options)
    graph, x = dgl.batch([awkward_graph(14, 20), awkward_graph(9, 12)]), torch.randn(23, 5)
    if direction == "forward":
        graph.edata["weight"] = torch.rand(graph.num_edges())
    before = x.clone()
    for rows in (1, 10, None):
        result = blocked(model, graph, x, block_rows=rows, embeddings=True)
        close(result.outputs, model(*inputs(model, graph, x)))
        close(result.embeddings, model.embed(*inputs(model, graph, x)))
    assert torch.equal(x, before)


@every_model
def test_float32_kernels_match_float64_at_a_size_that_uses_them(name, options, awkward_graph):
    model, graph = build(name, direction="both", **options), awkward_graph(1100, 3000)
    x, results = torch.randn(1100, 5), []
    for dtype in (torch.float32, torch.float64):
        out = model.to(dtype)(*inputs(model, graph, x.to(dtype)))
        gradients = torch.autograd.grad(out.square().mean(), list(model.parameters()))
        results.append(torch.cat([part.flatten().double() for part in (out, *gradients)]))
    assert_close(*results, atol=5e-4, rtol=1e-3)


@every_model
def test_autocast_stays_close_and_trains(name, options, awkward_graph):
    model, graph, x = build(name, **options), awkward_graph(300, 900), torch.randn(300, 5)
    with torch.autocast("cpu", torch.bfloat16):
        out = model(*inputs(model, graph, x))
    assert (out - model(*inputs(model, graph, x))).abs().mean() < 0.03
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.float().square().sum(), list(model.parameters())))
    assert (blocked(model, graph, x, precision="bf16", block_rows=100).outputs - out).abs().mean() < 0.03


@pytest.mark.parametrize(
    "name", ["gcn", "tagcn", "gt-gnn", "gt-rpearl", "sgt-gnn", "sgt-rpearl", "exphormer", "sgt-hybrid", "gps"]
)
def test_degree_reaches_a_model_without_features(name):
    model = zoo.build(name, in_feats=1, out_feats=3).eval()
    small, large = (model(make_graph(range(1, n), [0] * (n - 1), n), torch.ones(n, 1))[0] for n in (3, 9))
    assert (small - large).abs().max() > 1e-3


@pytest.mark.filterwarnings("ignore")  # the compiler's own
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tagcn", {}),
        ("sgt-rpearl", {"hops": 2}),
        ("gt", {}),
        ("exphormer", {}),
        ("sgt-gnn", {"edge_feats": 2}),
        ("gps", {"edge_feats": 2}),
    ],
)
def test_torch_compile_settles_on_batches_of_changing_size(name, options, awkward_graph):
    model, compilations, counts = build(name, num_layers=1, readout="mean", **options), [], []
    torch.compiler.reset()
    compiled = torch.compile(model, backend=lambda *job: compilations.append(1) or lookup_backend("aot_eager")(*job))
    for step in range(6):
        graph = dgl.batch([awkward_graph(20 + 7 * step + 31 * member) for member in range(2 + step)])
        x = torch.randn(graph.num_nodes(), 5)
        got, wanted = compiled(*inputs(model, graph, x)), model(*inputs(model, graph, x))
        close(got, wanted)
        for a, b in zip(*(torch.autograd.grad(y.mean(), list(model.parameters())) for y in (got, wanted)), strict=True):
            close(a, b)
        counts.append(len(compilations))
    assert 0 < counts[1] == counts[-1], counts
    assert zoo.config(compiled) == zoo.config(model)


@every_model
@pytest.mark.parametrize("readout", [None, "mean"])
def test_other_number_types(name, options, readout, awkward_graph):
    model, graph, x = build(name, readout=readout, direction="both", **options), awkward_graph(), torch.randn(40, 5)
    expected = model(*inputs(model, graph, x))
    assert torch.equal(model(*inputs(model, graph, x.double())), expected)
    out = model.bfloat16()(*inputs(model, graph, x.bfloat16()))
    assert out.dtype == torch.bfloat16
    assert (out - expected).abs().mean() < 0.05
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), list(model.parameters())))


@every_model
def test_every_module_with_parameters_is_called_and_can_be_reset(name, options, awkward_graph):
    model, called = build(name, readout="sum", direction="both", **options), set()
    owners = {module for module in model.modules() if list(module.parameters(recurse=False))}
    for module in owners:
        module.register_forward_hook(lambda module, *_: called.add(module))
        assert callable(module.reset_parameters)
    for run in (lambda *x: model(*inputs(model, *x)), lambda *x: blocked(model, *x, block_rows=9)):
        called.clear()
        run(awkward_graph(), torch.randn(40, 5))
        assert called == owners
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.fill_(100)
    model.reset_parameters()
    for reset, new in zip(model.parameters(), zoo.build(**zoo.config(model)).parameters(), strict=True):
        assert reset.abs().max() <= 3 * new.abs().max() + (0.5 if new.numel() < 16 else 0)


@every_model
@every_direction
@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_prediction_holds_what_whole_width_says(name, options, direction):
    nodes, model = 6000, build(name, direction=direction, **options)
    ring = torch.arange(nodes)
    graph, x = make_graph(ring, ring // 20 * 20 + (ring + 1) % 20, nodes, sizes=[20] * 300), torch.randn(nodes, 5)
    blocked(model, graph, x, block_rows=300)  # derives the patterns, which come on top
    with torch.profiler.profile(profile_memory=True) as profile:
        blocked(model, graph, x, block_rows=300)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))
    edges = 4 * nodes * model.edge_width
    assert (
        0.5 * (whole_bytes(model, nodes) + edges)
        < peak
        <= whole_bytes(model, nodes + 300) + edges + 2 * 300 * row_bytes(model)
    )


@every_model
def test_trains_after_a_pass_in_inference_mode(name, options, awkward_graph):
    model, graph, x = build(name, direction="both", **options), awkward_graph(), torch.randn(40, 5)
    with torch.inference_mode():
        first = model(*inputs(model, graph, x))
    second = model(*inputs(model, graph, x))
    second.sum().backward()
    close(second.detach(), first)


@every_model
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyG's own, on import
def test_pygs_graphs_give_the_same_outputs(name, options, awkward_graph):
    from torch_geometric.data import Batch, Data

    model, graphs = build(name, direction="both", readout="sum", **options), [awkward_graph(40), awkward_graph(12, 20)]
    features = [torch.randn(graph.num_nodes(), 5) for graph in graphs]
    edges, rest = torch.stack(graphs[0].edges()), inputs(model, graphs[0], features[0])[1:]
    close(model(edges, *rest), model(graphs[0], *rest))
    edges[1, :30] = 5
    edited = model(make_graph(*edges.clone(), 40), *rest)
    close(infer(model, edges, *rest, block_rows=9).outputs, edited)
    members = []
    for graph, x in zip(graphs, features, strict=True):
        graph.edata["weight"] = torch.rand(graph.num_edges())
        members.append(
            Data(x, torch.stack(graph.edges()), *inputs(model, graph, x)[2:], edge_weight=graph.edata["weight"])
        )
    for data, graph in ((members[1], graphs[1]), (Batch.from_data_list(members), dgl.batch(graphs))):
        close(model(data, data.x, data.edge_attr), model(*inputs(model, graph, data.x)))
