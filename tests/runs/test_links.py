"""Predicting links: what is learnt, what is never read, and what is written."""

from dataclasses import replace

import polars as pl
import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import Split
from dgl_gt.links.model import LinkModel
from dgl_gt.splits import make_split
from dgl_gt.tasks.links import LinkTask
from zoo.cli import app
from zoo.models.builders import BUILT_IN

NODES, GROUP = 240, 12
QUICK = {"epochs": 20}


def groups(seed=0):
    """Edges ``[E, 2]`` within groups of twelve consecutive nodes, a few of them in both directions."""
    group, generator = torch.arange(NODES) // GROUP, torch.Generator().manual_seed(seed)
    chosen = (group[:, None] == group) & (torch.rand(NODES, NODES, generator=generator) < 0.3)
    return chosen.fill_diagonal_(False).nonzero()


def links(edges, **options):
    return datasets.from_graph(edges, task="links", num_nodes=NODES, **options)


def as_set(pairs):
    return {frozenset(pair) for pair in pairs.tolist()}


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_model_learns_links_and_is_saved(model, tmp_path):
    data = links(groups(), directed=False)
    run = zoo.train(data, model, epochs=10, num_layers=1, out=tmp_path)
    assert run.metrics["task"] == "links"
    assert run.metrics["test"] > 0.95
    again = zoo.evaluate(tmp_path, data)
    assert again["part"] == "test"
    assert again["scores"] == pytest.approx(run.metrics["scores"])
    assert again["baselines"] == run.metrics["baselines"]


@pytest.mark.parametrize("split", ["random", "kfold:1/5"])
def test_a_split_keeps_the_directions_and_repeats_of_a_pair_together(split):
    edges = torch.cat([groups(), groups()[:50], torch.tensor([[3, 3]])])
    data = links(edges, directed=True)
    parts = [LinkTask(data).pairs(rows) for rows in vars(make_split(data, split)).values()]
    assert sum(map(len, parts)) == len(groups())
    assert sum(len(as_set(part)) for part in parts) == len(as_set(groups()))
    assert len(parts[2]) / len(groups()) == pytest.approx(0.1 if split == "random" else 0.2, abs=0.02)


@pytest.mark.parametrize("options", [{}, {"fraction": 0.5}, {"protocol": "paper", "fraction": 0.8}], ids=str)
def test_held_out_edges_reach_no_weight(options):
    """Their ends and features change, and so do those of their reverses, which the split does not name."""
    kept, states = groups(), []
    across = (torch.cartesian_prod(torch.arange(120), torch.arange(120, NODES)))[torch.randperm(120 * 120)]
    features, values = torch.randn(NODES, 3), torch.randn(len(kept), 2)
    for held in (across[:80], across[80:160]):
        amounts = torch.cat([values, 100 * torch.randn(160, 2)])
        data = links(torch.cat([kept, held, held.flip(1)]), directed=True, features=features, edge_features=amounts)
        split = Split(*torch.arange(len(kept) + 80).tensor_split([len(kept), len(kept) + 40]))
        run = zoo.train(data, split=split, epochs=4, validate_every=4, **options)
        states.append(run.pipeline.state_dict())
    assert_close(*states, atol=0, rtol=0)


@pytest.mark.parametrize("options", [{}, {"fraction": 0.5}], ids=["whole", "sample"])
def test_no_pair_that_is_predicted_is_an_edge_of_the_input(options, monkeypatch):
    forward, calls = LinkModel.forward, []

    def watched(self, graph, pairs):
        calls.append(as_set(pairs.ends) & as_set(torch.stack(graph.edges(), 1)))
        return forward(self, graph, pairs)

    monkeypatch.setattr(LinkModel, "forward", watched)
    zoo.train(links(groups(), directed=True), epochs=10, **options)
    assert calls == [set()] * 12


def test_direction_is_learnt():
    edges = torch.tensor([[u, v] for u, v in groups().tolist() if u % 2 < v % 2])
    pipeline = zoo.train(data := links(edges, directed=True), epochs=60).pipeline
    pairs = [[u, v] for u in range(0, 24, 2) for v in range(1, 24, 2) if u // GROUP == v // GROUP]
    along, against = (zoo.predict(pipeline, data, pairs=p).table["score"] for p in (pairs, [p[::-1] for p in pairs]))
    assert (along > against).mean() > 0.9


def test_by_time_it_forecasts():
    edges = groups().sort(1).values.unique(dim=0)
    edges, times = edges[torch.randperm(len(edges))], torch.arange(len(edges)) * 60.0
    run = zoo.train(links(edges, directed=False, edge_times=times), **QUICK)
    assert run.metrics["test"] > 0.9
    grown = links(
        torch.cat([edges, torch.tensor([[0, 100]])]), directed=False, edge_times=torch.cat([times, times[5:6]])
    )
    again = zoo.evaluate(run.pipeline, grown)  # a back-dated link is no reason to hide all that came after it
    assert again["labelled"] == pytest.approx(len(edges) / 10, abs=3)
    assert again["score"] > 0.9
    with pytest.raises(ValueError, match="--split random"):
        zoo.train(links(edges, node_times=torch.arange(NODES)))


@pytest.mark.parametrize("directed", [True, False])
def test_by_time_nothing_later_reaches_a_weight_not_even_a_reply_or_a_repeat(directed):
    edges = torch.cat([groups(), groups()[:300]])[torch.randperm(len(groups()) + 300)]
    times, amounts, states = torch.arange(len(edges)) / len(edges), torch.randn(len(edges), 1), []
    for factor in (1, 100):
        changed = amounts * torch.where(times > 0.87, factor, 1)[:, None]
        data = links(edges, directed=directed, edge_times=times, edge_features=changed)
        states.append((run := zoo.train(data, epochs=4, validate_every=4)).pipeline.state_dict())
    train, val, test = (data.edge_times[rows] for rows in vars(run.protocol.split).values())
    assert train.max() < val.min() <= val.max() < test.min()
    assert_close(*states, atol=0, rtol=0)


def test_a_rare_type_is_among_the_validated_nodes_of_a_large_graph(monkeypatch):
    monkeypatch.setattr("zoo.runs.defaults._CHEAP", 0)
    monkeypatch.setattr("zoo.runs.links.course._VALIDATED_LINKS", 3)
    plans = pl.DataFrame({"user": range(600), "plan": [each % 3 for each in range(600)]})
    assert (
        zoo.train(datasets.read_tables(edges={"user:plan": plans}, task="links"), epochs=2).metrics["val"] is not None
    )


def test_users_and_items_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bought = pl.DataFrame(groups().numpy(), ["user", "item"])
    bought.write_csv("bought.csv")

    def run(line):
        result = CliRunner().invoke(app, [*line.split(), "--edges", "user:item=bought.csv"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    assert "resource allocation" in run("train --task links --epochs 30 --out run")
    assert "between the links' types" in run("evaluate run --metric mrr")
    run("predict run --top 3 --ids user:0,user:13 --out top.csv")
    top = pl.read_csv("top.csv")
    assert top.select("source", "rank").rows() == [(user, rank) for user in (0, 13) for rank in (1, 2, 3)]
    assert set(top["target_type"]) == {"item"}
    assert (top["source"] // GROUP == top["target"] // GROUP).all()
    assert not set(top.select("source", "target").rows()) & set(bought.rows())
    top.select("source", "target").reverse().write_csv("pairs.csv")
    run("predict run --pairs pairs.csv --out scores.csv")
    scores = pl.read_csv("scores.csv").reverse()
    assert scores.columns[:3] == ["source", "target", "score"]
    assert scores["target"].to_list() == top["target"].to_list()
    assert scores["score"].to_list() == pytest.approx(top["score"].to_list(), abs=1e-5)


def test_the_top_is_the_best_of_all_pairs_where_all_are_candidates():
    data = datasets.from_graph(groups()[groups().amax(1) < 48], task="links", directed=False)
    pipeline = zoo.train(data, **QUICK).pipeline
    present = as_set(torch.stack(data.graph.edges(), 1))
    pairs = [(u, v) for u in range(48) for v in range(48) if u != v and frozenset((u, v)) not in present]
    every = zoo.predict(pipeline, data, pairs=pairs).table.sort("source", "score", descending=[False, True])
    top = zoo.predict(pipeline, data, top=2).table
    assert top["score"].to_list() == pytest.approx(
        every.group_by("source", maintain_order=True).head(2)["score"].to_list()
    )


def test_mistakes_are_named(digits):
    data = links(groups())
    pipeline, of_nodes = zoo.train(data, epochs=1).pipeline, zoo.train(digits, "mlp", epochs=1).pipeline
    for options, message in [({}, "--pairs FILE"), ({"pairs": [(0, 999)]}, "999"), ({"top": 0}, "top")]:
        with pytest.raises(ValueError, match=message):
            zoo.predict(pipeline, data, **options)
    assert zoo.predict(pipeline, data, pairs=[(4, 4)]).table["score"].to_list() == [0]
    with pytest.raises(ValueError, match="--task links"):
        zoo.predict(of_nodes, digits, top=3)
    with pytest.raises(ValueError, match="does not apply to links"):
        zoo.train(data, class_weights=True)
    with pytest.raises(ValueError, match="metric for links"):
        zoo.train(replace(data, metric="rmse"))
    with pytest.raises(ValueError, match="set of graphs"):
        zoo.train(datasets.load("synthetic-threads", num_graphs=4), task="links")
    other = replace(links(groups(1)[:, [1, 0]] * 7 % NODES), name="other")
    assert zoo.evaluate(pipeline, other)["labelled"] == pytest.approx(int(other.labelled.sum()) / 10, rel=0.2)


def test_a_sweep_and_a_search(tmp_path):
    data, options = links(groups(), directed=False), {"epochs": 10, "hidden": 8}
    grid = {"seeds": [0], "train_fractions": [0.7, 1], "test_fractions": [0.7, 1], "baseline": False}
    rows = zoo.sweep(data, ["gcn"], out=tmp_path / "sweep", **grid, **options).rows
    assert [row["status"] for row in rows] == ["done"] * 4
    assert rows[-1]["score"] == pytest.approx(zoo.train(data, "gcn", protocol="paper", **options).metrics["test"])
    assert {row["majority_score"] for row in rows} == {0.5}
    assert zoo.sweep(data, ["gcn"], dry_run=True, **grid, **options).rows[0]["estimated_bytes"] > 0
    tuned = zoo.tune(data, trials=2, out=tmp_path / "search", **options)
    assert zoo.evaluate(tmp_path / "search", data)["score"] == pytest.approx(tuned.metrics["test"])
