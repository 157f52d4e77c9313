"""What only large graphs do, on small ones: streamed features, spilling to files, and predicting for a few nodes."""

import dataclasses

import numpy as np
import polars as pl
import pytest
import torch
from torch.testing import assert_close

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import memory
from dgl_gt.data import blocks
from dgl_gt.data.blocks import Filling, RowBlocks
from dgl_gt.features import context
from dgl_gt.graph import make_graph, reach
from dgl_gt.inference import infer
from dgl_gt.inference.meter import cells_of
from dgl_gt.inference.scope import Scope, hops_of
from dgl_gt.nn import HybridTransformer
from dgl_gt_datasets.tables import features
from zoo.runs import steps

NODES = 900
QUICK = {"num_nodes": 200, "epochs": 6, "validate_every": 3, "members": 2}


def frames(seed=0, edge_columns=False):
    """Shuffled tables of a sparse directed graph. A third of the nodes have no label."""
    rng = np.random.default_rng(seed)
    classes, ids = rng.integers(3, size=NODES), rng.permutation(NODES) + 7
    columns = {f"f{place}": rng.normal(classes * (place % 3 == 0), 1) for place in range(20)}
    columns |= {"amount": rng.lognormal(0, 2, NODES), "colour": rng.choice(["red", "blue", "grey"], NODES)}
    labels = [None if rng.random() < 1 / 3 else "abc"[each] for each in classes]
    source = rng.integers(NODES, size=NODES)
    edges = {"source": source + 7, "target": (source + rng.integers(1, 9, size=NODES)) % NODES + 7}
    edges |= {"fee": rng.random(NODES)} if edge_columns else {}
    return pl.DataFrame({"id": ids, "label": labels, **columns}), pl.DataFrame(edges).unique(
        ["source", "target"], maintain_order=True
    )


def as_large(patch, spill=False):
    patch.setattr(blocks, "_MOST_CELLS", 0)
    patch.setattr(blocks, "_REGION", 100)
    patch.setattr(blocks, "BLOCK_ROWS", 128)
    patch.setattr(features, "BLOCK_ROWS", 111)
    patch.setattr(context, "_BLOCK_ROWS", 200)
    files = []
    if spill:
        patch.setattr(memory, "_LEAST_SPILLED", 1)
        patch.setattr(memory, "available_bytes", lambda device=None: 0)
        opened = memory.tempfile.TemporaryFile
        patch.setattr(memory.tempfile, "TemporaryFile", lambda: files.append(opened()) or files[-1])
    return files


def probabilities(predictions):
    return torch.from_numpy(predictions.table.select("^probability.*$").to_numpy().copy())


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "edge columns"])
def trained(request):
    tables = frames(edge_columns=request.param)
    run = zoo.train(datasets.read_tables(*tables), **QUICK)
    run.pipeline.blends.update(labels=0.25, graph=0.5)
    return run.pipeline, tables


@pytest.mark.parametrize("spill", [False, True])
@pytest.mark.parametrize("labelled", [False, True])
def test_streamed_predictions_equal_the_plain_forward_pass(trained, monkeypatch, labelled, spill):
    pipeline, (nodes, edges) = trained
    nodes = nodes if labelled else nodes.drop("label")
    data = pipeline.encode(whole := pipeline.read_tables(nodes, edges))[0]
    with torch.no_grad():
        outputs = pipeline(data.graph, data.features, data.edge_features, labels=data.labels if labelled else None)
    files = as_large(monkeypatch, spill)
    tables = pipeline.read_tables(nodes, edges, labels=False)
    assert isinstance(pipeline.encode(tables, streamed=True)[0].features, RowBlocks)
    assert_close(probabilities(zoo.predict(pipeline, tables)), outputs.softmax(1)[whole.table_order], atol=1e-5, rtol=0)
    assert bool(files) == spill


@pytest.mark.parametrize("large", [False, True])
def test_a_few_ids_get_the_values_of_the_full_run_from_a_part_of_the_graph(trained, monkeypatch, large):
    pipeline, (nodes, edges) = trained
    tables, rows = pipeline.read_tables(nodes, edges, labels=False), [5, 800, 31, 32, 444, 17]
    full = zoo.predict(pipeline, tables, embeddings=True).table[rows]
    if large:
        as_large(monkeypatch)
    sizes = []
    monkeypatch.setattr(reach, "_MOST_SHARE", 0.3)
    monkeypatch.setattr(
        "dgl_gt.inference.ensemble.infer", lambda *a, **k: sizes.append(a[1].num_nodes()) or infer(*a, **k)
    )
    some = zoo.predict(pipeline, tables, ids=nodes["id"][rows].to_list(), embeddings=True).table
    assert 0 < max(sizes) < 60 and some.select("id", "split", "label").equals(full.select("id", "split", "label"))
    for name in ("probability_a", "probability_c", "embedding"):
        np.testing.assert_allclose(some[name].to_numpy(), full[name].to_numpy(), atol=1e-5)


@pytest.mark.parametrize("direction", ["undirected", "both"])
@pytest.mark.parametrize("name", zoo.names())
def test_a_scope_gives_its_nodes_the_outputs_of_the_whole_graph(name, direction):
    torch.manual_seed(0)
    source = torch.randint(3000, (4000,))
    graph = make_graph(source, (source + torch.randint(1, 4, (4000,))) % 3000, 3000, weights=torch.rand(4000))
    model = zoo.build(name, in_feats=4, out_feats=2, hidden=8, direction=direction, edge_feats=2).eval()
    x, edges, wanted = torch.randn(3000, 4), torch.randn(4000, 2), torch.arange(3000) % 1500 == 10
    scope = Scope.of(graph, [model], wanted)
    assert (scope.nodes is not None) == (name in ("mlp", "gcn", "tagcn")), (
        "edge sums of transformers read the graph's mean"
    )
    plain = zoo.build(name, in_feats=4, out_feats=2, hidden=8, direction=direction).eval()
    assert (hops_of(plain) is None) == (name.startswith("gt") or name in ("exphormer", "gps", "sgt-hybrid"))
    for network, given in ((model, edges), (plain, None)):
        if (scope := Scope.of(graph, [network], wanted)).nodes is not None:
            part = scope.spread(infer(network, scope.graph, x[scope.nodes], scope.edges(given))).outputs
            assert_close(part[wanted], infer(network, graph, x, given).outputs[wanted], atol=1e-5, rtol=0)


@pytest.mark.parametrize("dated", [False, True])
def test_training_on_streamed_features_gives_the_same_model(monkeypatch, dated):
    nodes, edges = frames(1)
    nodes = nodes.with_columns(day=pl.col("id") // 10) if dated else nodes
    options = QUICK | {"members": 1, "optimizer": "adamw", "lr": 1e-3}
    monkeypatch.setattr(steps, "STEP_ROWS", 20)
    monkeypatch.setattr("zoo.runs.protocols.is_cheap", lambda data: False)
    monkeypatch.setattr("zoo.runs.fitting._FIT_ROWS", 100)
    whole = zoo.train(datasets.read_tables(nodes, edges, time="day" if dated else None), **options)
    as_large(monkeypatch)
    streamed = zoo.train(datasets.read_tables(nodes, edges, time="day" if dated else None), **options)
    assert isinstance(streamed.encoded.features, RowBlocks) and torch.equal(streamed.data.features, whole.data.features)
    assert streamed.metrics["losses"] == pytest.approx(whole.metrics["losses"], abs=1e-4)
    assert streamed.metrics["test"] == pytest.approx(whole.metrics["test"], abs=0.01)
    assert streamed.score()["score"] == pytest.approx(streamed.metrics["test"])
    assert_close(streamed.pipeline.state_dict(), whole.pipeline.state_dict(), atol=2e-3, rtol=0)


def test_streamed_tables_of_several_types_equal_the_whole_matrix(monkeypatch):
    nodes, edges = frames(2)
    shops = pl.DataFrame({"id": range(40), "size": np.arange(40.0), "tags": [["x", "y"], ["y"], ["z"], ["x"]] * 10})
    visits = edges.with_columns(pl.col("target") % 40)
    tables = datasets.read_tables({"user": nodes, "shop": shops}, {"user:shop": visits, "user:city": visits})
    whole = tables.encode(encoding := tables.fit(torch.arange(len(tables.ids))))[0].features
    as_large(monkeypatch)
    streamed, some = tables.encode(encoding, streamed=True)[0].features, torch.randperm(len(whole))[:300]
    assert isinstance(streamed, RowBlocks) and torch.equal(streamed.to_dense(), whole)
    assert torch.equal(
        streamed.index_select(0, some).index_select(0, torch.tensor([7, 2])).to_dense(), whole[some[[7, 2]]]
    )


def test_odd_cells_of_a_streamed_table_are_noted_or_refused(trained, monkeypatch):
    pipeline, (nodes, edges) = trained
    as_large(monkeypatch)
    pink = pipeline.read_tables(nodes.with_columns(pl.col("colour").replace("red", "pink")), edges)
    for notes in (zoo.predict(pipeline, pink).notes, zoo.evaluate(pipeline, pink)["notes"]):
        assert sum("'pink'" in note for note in notes) == 1
    endless = nodes.with_columns(nodes["f3"].clone().scatter(850, float("inf")))
    with pytest.raises(ValueError, match=f"'f3' has 1 cell with an infinite value.*id {nodes['id'][850]}"):
        zoo.predict(pipeline, pipeline.read_tables(endless, edges))


def test_a_file_is_filled_in_any_order_and_a_bad_folder_is_named(monkeypatch, tmp_path):
    files, x = as_large(monkeypatch, spill=True), torch.randn(1234, 3)
    filling = Filling(x, *x.shape)
    for rows in torch.randperm(1234).split(77):
        filling.put(rows, x[rows])
    assert len(files) == 1 and torch.equal(filling.whole(), x)
    monkeypatch.setattr(memory.tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(MemoryError, match="Set TMPDIR"):
        memory.allocate(x, 5, 5)


@pytest.mark.parametrize("options", [{}, {"known_labels": False, "context": False}])
def test_progress_rises_in_small_steps_to_the_end(monkeypatch, options):
    run, shares = zoo.train(datasets.read_tables(*frames()), **QUICK, **options), []
    as_large(monkeypatch)
    data = run.data
    run.pipeline.infer(data.graph, data.features, labels=data.labels, block_rows=100, on_progress=shares.append)
    assert shares == sorted(shares) and shares[-1] == 1 and np.diff([0, *shares]).max() < 0.2
    assert shares[len(shares) // 2] < 0.75


def test_a_shared_layer_counts_each_time_and_a_hook_keeps_what_it_saw():
    block = zoo.build("sgt-hybrid", in_feats=4, out_feats=2, order=0).blocks[0]
    model = HybridTransformer(4, 2, [block] * 3).eval()
    assert hops_of(model) == 3
    seen, graph, x = [], make_graph(range(99), range(1, 100), 100), torch.randn(100, 4)
    block.attention.register_forward_hook(lambda *call: seen.append((call[2], call[2].clone())))
    infer(model, graph, x, block_rows=7)
    assert hops_of(model) is None and len(seen) == 3 and all(torch.equal(*pair) for pair in seen)


def test_features_that_are_not_finite_are_named_before_any_fit_fails():
    data = datasets.load("digits")
    x = data.features.clone()
    x[5, 3] = torch.nan
    with pytest.raises(ValueError, match="those of node 5 hold NaN"):
        zoo.train(dataclasses.replace(data, features=x), context_components=8)


def test_a_users_model_may_name_anything_hidden():
    model = torch.nn.Sequential()
    model.hidden = torch.nn.Linear(2, 2)
    assert cells_of(model, 10) == 10 * cells_of(model, 1) > 0
