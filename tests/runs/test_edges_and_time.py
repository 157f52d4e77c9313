"""Edge features and times, from the data to a score and an explanation."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import dgl
from dgl_gt.features.edges import EdgeColumns
from dgl_gt.graph import make_graph
from dgl_gt.sampling import sample
from dgl_gt.splits import make_split
from zoo.cli import app
from zoo.runs.explain.removal import strongest

QUICK = {"epochs": 40, "num_layers": 2, "members": 1}


@pytest.fixture(scope="module")
def payments():
    """An account is bad if it has received a large wire. Large cards and small wires are common."""
    rng, count, edges = np.random.default_rng(0), 600, 2400
    kind, large = rng.choice(["card", "wire"], edges, p=[0.7, 0.3]), rng.random(edges) < 0.25
    ends = {name: [f"a{each}" for each in rng.integers(count, size=edges)] for name in ("source", "target")}
    paid = pl.DataFrame({**ends, "kind": kind, "amount": (rng.uniform(5, 50, edges) + 100 * large).round(2)})
    causes = paid.filter((pl.col("kind") == "wire") & (pl.col("amount") > 100))
    ids = pl.Series("id", [f"a{each}" for each in range(count)])
    labels = ["bad" if each in set(causes["target"]) else "good" for each in ids]
    return pl.DataFrame({"id": ids, "age": rng.normal(size=count), "label": labels}), paid, causes


def test_summaries_are_those_of_a_group_by():
    source, target = torch.randint(7, (2, 40))
    amounts, times = torch.rand(40, 1), torch.rand(40).double() * 1e6 + 1.7e9
    columns = EdgeColumns.fitted(amounts, times, torch.arange(40), sides=2)
    edges, summaries = columns(make_graph(source, target, 8), amounts, times)
    ages = (times.max() - times) / (times.max() - times.min())
    raw = torch.stack([(100 * ages).log1p().float(), amounts[:, 0]], 1)
    assert_close(edges, (raw - raw.mean(0)) / raw.std(0, correction=0), atol=1e-4, rtol=0)
    for ends, found in zip((target, source), summaries[3].chunk(2), strict=True):
        own, weights = edges[ends == 3], (-10 * ages[ends == 3]).exp().float()
        expected = [torch.tensor([len(own)]).log1p(), own.mean(0), (own - edges.amin(0)).sum(0).asinh(), own.amax(0)]
        expected += [own.amin(0), own.std(0, correction=0), (weights.sum()[None] + 0.01).log()]
        assert_close(found, torch.cat([*expected, weights @ own / (weights.sum() + 0.01)]), atol=1e-4, rtol=0)
    assert summaries[7].isfinite().all()


def test_edge_features_follow_samples_and_batches():
    data = datasets.load("synthetic-threads", num_graphs=6)
    data = replace(data, edge_features=torch.stack(data.graph.edges(), 1).float())
    data = replace(data, features=torch.arange(len(data.features)).float()[:, None])
    for part in (sample(data, fraction=0.5, sampler="random-walk"), data.take(torch.tensor([4, 1]))):
        assert torch.equal(part.edge_features, part.features[torch.stack(part.graph.edges(), 1), 0])
    graph = data[3][0]
    assert torch.equal(graph.edata["feat"], graph.ndata["feat"][torch.stack(graph.edges(), 1), 0])


@pytest.mark.parametrize("options", [{}, {"context": False}, {"fraction": 0.9, "epochs": 100}], ids=str)
def test_a_signal_in_the_edges_is_learnt(payments, options, tmp_path):
    tables = datasets.read_tables(*payments[:2], metric="roc-auc")
    run = zoo.train(tables, out=tmp_path, **QUICK | options)
    assert run.metrics["test"] > 0.95
    assert zoo.evaluate(tmp_path, tables)["score"] == pytest.approx(run.metrics["test"], abs=1e-3)
    with pytest.raises(ValueError, match="needs edge features"):
        run.pipeline(run.data.graph, run.data.features)


def test_a_users_model_gets_edge_features_only_if_it_takes_them(payments, monkeypatch):
    monkeypatch.setattr("zoo.models.registry._BUILDERS", dict(zoo.models.registry._BUILDERS))

    @zoo.register("blind")
    class Blind(torch.nn.Linear):
        def __init__(self, in_feats, out_feats, **options):
            super().__init__(in_feats, out_feats)

        def forward(self, graph, x):
            return super().forward(x)

    @zoo.register("largest")
    class Largest(torch.nn.Sequential):
        def __init__(self, in_feats, out_feats, edge_feats):
            super().__init__(torch.nn.Linear(edge_feats, 16), torch.nn.ReLU(), torch.nn.Linear(16, out_feats))

        def forward(self, graph, x, edges):
            index, y = graph.edges()[1][:, None].expand(-1, 2), super().forward(edges)
            return y.new_zeros(len(x), 2).scatter_reduce(0, index, y, "amax")

    tables, options = datasets.read_tables(*payments[:2], metric="roc-auc"), {"known_labels": False, "context": False}
    assert zoo.train(tables, "blind", epochs=100, **options).metrics["test"] < 0.65
    assert zoo.train(tables, "largest", epochs=100, **options).metrics["test"] > 0.95


def test_explain_finds_the_planted_edge_and_its_columns(payments, tmp_path, monkeypatch):
    nodes, paid, causes = payments
    monkeypatch.chdir(tmp_path)
    nodes.write_csv("nodes.csv")
    paid.write_csv("edges.csv")
    zoo.train(datasets.read_tables("nodes.csv", "edges.csv"), out="run", **QUICK)
    single = causes.filter(pl.col("target").is_unique())[:2]
    line = f"explain run --nodes nodes.csv --edges edges.csv --ids {','.join(single['target'])} --out why.csv"
    assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0
    why = pl.read_csv("why.csv")
    first = why.filter(kind="edge").group_by("id", maintain_order=True).first()
    assert first.select("source", "target", "edge_kind", "edge_amount").rows() == single.rows()
    assert all(
        effect > 1 if said == "bad" else effect < -1 for said, effect in first.select("prediction", "effect").rows()
    )
    assert set(why.filter(pl.col("kind").str.contains("column"))["name"][:2]) == {"kind", "amount"}
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")


def test_explain_finds_a_planted_column_and_a_neighbours_label():
    x = torch.randn(400, 6)
    own = datasets.from_graph(torch.randint(400, (2, 800)), x[:, 4] > 0, x)
    why = zoo.explain(zoo.train(own, **QUICK).pipeline, own, [int(x[:, 4].argmax())]).table
    assert why.row(0)[1:3] == ("column", "4")
    twins = datasets.from_graph(
        torch.arange(400).view(200, 2), torch.randint(3, (200,)).repeat_interleave(2), x, directed=False
    )
    why = zoo.explain(zoo.train(twins, **QUICK).pipeline, twins, [10]).table
    assert why.filter(kind="label").row(0)[2:4] == ("11", str(int(twins.labels[11])))
    assert set(why["kind"][:2]) == {"label", "edge"}


@pytest.mark.parametrize("model", [None, "exphormer"])
def test_attention_weights_name_the_edges_by_their_ids_and_sum_to_one(payments, model):
    tables = datasets.read_tables(*payments[:2])
    pipeline = zoo.train(tables, model, epochs=6, num_layers=2, members=1).pipeline
    found = zoo.attention_weights(pipeline, tables, ["a5", "a9"])
    assert found.group_by("target", "layer", "head").agg(pl.sum("weight"))["weight"].to_numpy() == pytest.approx(
        1, abs=1e-5
    )
    paid = set(payments[1].filter(pl.col("target").is_in(["a5", "a9"])).select("source", "target").rows())
    pairs = set(found.filter(layer=1, head=0).select("source", "target").rows())
    assert pairs == paid if model is None else pairs > paid | {(None, "a5")}


def test_explain_finds_a_planted_count():
    """Each account pays one other, which is the bad ones' habit twenty times over."""
    bad = torch.arange(300) % 3 == 0
    edges = torch.stack([torch.arange(300), torch.randperm(300)], 1).repeat_interleave(1 + 19 * bad, 0)
    data = datasets.from_graph(edges, bad, edge_features=torch.randn(len(edges), 1), directed=True)
    why = zoo.explain(zoo.train(data, **QUICK).pipeline, data, [6]).table
    assert why.row(0, named=True)["value"] == "count=20"
    assert why["effect"][0] > 1


def test_atoms_and_bonds_are_explained_by_name():
    pytest.importorskip("rdkit")
    table = pl.DataFrame({"smiles": ["C" * n + end for n in range(1, 9) for end in ("O", "=O", "N", "#N")]})
    molecules = datasets.read_molecules(table.with_columns(label=pl.col("smiles").str.len_chars() + 0.5))
    pipeline = zoo.train(molecules, epochs=2, members=1, num_layers=1, split="random", blend=False).pipeline
    why = zoo.explain(pipeline, molecules, ["CC=O"]).table
    assert set(why.filter(kind="edge").select("name", "value").rows()) == {("C0 - C1", "single"), ("C1 - O2", "double")}
    weights = zoo.attention_weights(pipeline, molecules, ["CC=O"])
    assert (set(weights["graph"]), set(weights["source"])) == ({"CC=O"}, {0, 1, 2})


def test_halving_finds_the_few_that_count_among_many():
    sizes, calls = {700: 3.0, 12: -2.0}, []
    found = dict(strongest(range(1000), lambda some: calls.append(1) or sum(sizes.get(each, 0) for each in some), 40))
    assert {item: size for item, size in found.items() if size} == sizes
    assert len(calls) < 70


def dated(changed_from=None):
    """Nodes come one a day and cite older ones of their class. From a day on, all may be something else."""
    generator = torch.Generator().manual_seed(0)
    labels, x = torch.randint(2, (400,), generator=generator), torch.randn(400, 3, generator=generator)
    chosen = (labels[:, None] == labels) & (torch.rand(400, 400, generator=generator) < 0.06)
    edges = chosen.tril(-1).nonzero()
    times, amounts = edges[:, 0].double(), torch.randn(len(edges), 1, generator=generator)
    if changed_from is not None:
        x[changed_from:], labels[changed_from:] = 9, 1 - labels[changed_from:]
        later = torch.randint(changed_from, (300, 2))  # also between old nodes
        edges, amounts = torch.cat([edges, later]), torch.cat([amounts, torch.full((300, 1), 50.0)])
        times = torch.cat([times, torch.full((300,), float(changed_from))])
    return datasets.from_graph(
        edges, labels, x, edge_features=amounts, edge_times=times, node_times=torch.arange(400.0)
    )


@pytest.mark.parametrize("options", [{}, {"fraction": 0.5}, {"protocol": "paper"}], ids=str)
def test_each_part_sees_nothing_after_its_end(options):
    options = {"epochs": 6, "validate_every": 6, "num_layers": 2} | options
    run, after_training, after_validation = (zoo.train(dated(day), **options) for day in (None, 200, 300))
    assert run.metrics["split"] == {"name": "time", "train": 200, "val": 100, "test": 100}
    assert_close(after_training.pipeline.state_dict(), run.pipeline.state_dict(), atol=0, rtol=0)
    assert (
        after_validation.metrics["validations"] == run.metrics["validations"] != after_training.metrics["validations"]
    )
    assert zoo.train(late := dated(400), **options).metrics["scores"] == run.metrics["scores"]
    assert zoo.evaluate(run.pipeline, late)["scores"] == run.metrics["scores"]
    assert run.metrics["test"] > 0.9 or "protocol" in options


def test_equal_times_stay_in_one_part():
    data = datasets.from_graph(dgl.rand_graph(10, 20), [0, 1] * 5, node_times=[5, 1, 1, 1, 1, 1, 1, 1, 3, 4])
    assert [rows.tolist() for rows in vars(make_split(data, "time")).values()] == [[*range(1, 8)], [8], [0, 9]]
    with pytest.raises(ValueError, match="1 distinct times"):
        make_split(replace(data, node_times=torch.ones(10)), "time")


def test_small_graphs_with_edge_features_get_several_gps_and_learn_from_their_edges(tmp_path):
    """The label is a ring's count of double bonds."""
    ring, bonds = torch.stack([torch.arange(6), torch.arange(1, 7) % 6], 1), torch.randint(2, (160, 6, 1)).float()
    data = datasets.from_graph(
        [ring] * 160, bonds.sum((1, 2)), task="regression", metric="mae", directed=False, edge_features=list(bonds)
    )
    run = zoo.train(data, epochs=30, hidden=16, num_layers=1, members=2, batch_size=8, blend=False, out=tmp_path)
    assert run.metrics["model"]["name"] == "gps"
    assert run.metrics["test"] < 0.3 * run.metrics["majority"]["mae"]
    pipeline = zoo.load(tmp_path)
    inputs = pipeline.inputs(data.graph, data)
    first, second = (each(data.graph, inputs.dense, inputs.edges) for each in (pipeline.model, *pipeline.others))
    assert not torch.allclose(first, second)
    assert_close(pipeline(data.graph, data.features, data.edge_features), pipeline.targets.invert((first + second) / 2))
    why = zoo.explain(pipeline, data, [int(bonds.sum((1, 2)).argmax())]).table
    assert why.row(0)[1] == "edge column"
    assert why["effect"][0] > 1.5


def test_a_type_without_times_comes_with_its_first_edge():
    users = pl.DataFrame({"id": range(8), "label": ["a", "b"] * 4})
    items, bought = (
        pl.DataFrame({"id": [0], "listed": [0]}),
        pl.DataFrame({"user": range(8), "item": 0, "when": range(8, 0, -1)}),
    )
    tables = datasets.read_tables({"user": users, "item": items}, {"user:item": bought}, time=["when", "listed"])
    assert tables.ids.gather(make_split(tables.skeleton, "time").test.numpy()).to_list() == [0, 1]
    with pytest.raises(ValueError, match="labelled types"):
        zoo.explain(zoo.train(tables, epochs=1, members=1).pipeline, tables, ["item:0"])
