"""``evaluate`` never scores a row that the run trained or validated on, unless it is asked for all."""

import dataclasses
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import Split
from dgl_gt.graph import make_graph
from zoo.runs.seen import Seen

RNG = np.random.default_rng(0)
NODES = pl.DataFrame({"id": [f"n{i}" for i in range(260)], "x": RNG.normal(size=260), "label": RNG.choice(2, 260)})
EDGES = pl.DataFrame({"source": RNG.choice(NODES["id"][:120], 500), "target": RNG.choice(NODES["id"][:120], 500)})
CHANGES = {
    "grown": NODES,
    "shrunk": NODES[:150],
    "reordered": NODES[:200].reverse(),
    "relabelled": NODES[:200].with_columns(pl.col("label").shift(3)),
}


def accuracy(pipeline, tables, nodes):
    table = zoo.predict(pipeline, tables).table.select("id", "prediction").join(nodes.drop_nulls("label"), on="id")
    return len(table), pytest.approx((table["prediction"] == table["label"]).mean())


@pytest.mark.parametrize("split", [None, Split(torch.arange(100, 200), torch.arange(30), torch.arange(30, 100))])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_tables(change, split, tmp_path):
    tables = datasets.read_tables(NODES[:200], EDGES)
    run = zoo.train(tables, "mlp", split=split, epochs=2, known_labels=False, out=tmp_path)
    used = tables.ids.gather(torch.cat([run.protocol.split.train, run.protocol.split.val]).numpy()).to_list()
    later = run.pipeline.read_tables(CHANGES[change], EDGES)
    result = zoo.evaluate(tmp_path, later)
    assert result["part"] == ("unseen" if change in ("grown", "shrunk") else "test")
    expected = accuracy(run.pipeline, later, CHANGES[change].filter(~pl.col("id").is_in(used)))
    assert (result["labelled"], result["score"]) == expected


def test_a_grown_or_redrawn_split_column():
    parts = pl.Series(["train", "val", "test", "test"] * 65)
    first, second = (NODES.with_columns(split=parts.shuffle(seed)) for seed in (0, 1))
    pipeline = zoo.train(datasets.read_tables(first[:200], EDGES), "mlp", epochs=2, known_labels=False).pipeline
    for nodes in (first, second):
        later = pipeline.read_tables(nodes, EDGES)
        fair = nodes.filter(
            (nodes["split"] == "test") & ((first["split"] == "test") | pl.Series(np.arange(260) >= 200))
        )
        result = zoo.evaluate(pipeline, later)
        assert (result["part"], result["labelled"], result["score"]) == ("test", *accuracy(pipeline, later, fair))


def test_coinciding_ids_are_told_apart_by_the_edges_or_named_in_a_note():
    def graph(edges, nodes):
        return datasets.from_graph(edges, np.arange(nodes) % 2)

    edges, other = RNG.integers(200, size=(2, 600, 2))
    pipeline = zoo.train(graph(edges, 200), "mlp", epochs=2).pipeline
    results = [zoo.evaluate(pipeline, data) for data in (graph(other, 220), replace(graph(edges, 220), name="later"))]
    assert [(result["part"], result["labelled"]) for result in results] == [("all", 220), ("unseen", 70)]

    pipeline = zoo.train(datasets.read_tables(NODES[:200], EDGES), "mlp", epochs=2).pipeline
    rewired = pipeline.read_tables(NODES, EDGES.with_columns(pl.col("target").shift(1, fill_value="n0")))
    assert any("merely coincide" in note for note in zoo.evaluate(pipeline, rewired)["notes"])
    assert zoo.evaluate(pipeline, rewired, part="all")["labelled"] == 260
    with pytest.raises(ValueError, match="cannot be found again"):
        zoo.evaluate(pipeline, rewired, part="test")


def test_graphs_are_known_again_in_another_order():
    data = datasets.load("synthetic-threads", num_graphs=40)
    run = zoo.train(data.take(torch.arange(32)), "mlp", epochs=1)
    result = zoo.evaluate(run.pipeline, data.take(torch.arange(40).flip(0)))
    fair = data.take(torch.cat([run.protocol.split.test, torch.arange(32, 40)]))
    assert (result["labelled"], result["score"]) == (16, zoo.evaluate(run.pipeline, fair, part="all")["score"])
    with pytest.raises(ValueError, match="none is left to score"):
        zoo.evaluate(run.pipeline, data.take(run.protocol.split.train))


def test_the_record_is_small_misses_no_row_and_reads_no_label():
    rows = torch.randperm(400_000)
    data = datasets.from_graph(make_graph([], [], len(rows)), rows % 2)
    split = Split(*rows.tensor_split([200_000, 300_000]))
    seen = Seen.of(data, split)
    assert len(json.dumps(dataclasses.asdict(seen))) < 4 * len(rows)
    unseen = seen.unseen(data)[rows]
    assert not unseen[:300_000].any()
    assert unseen[300_000:].double().mean() > 0.999
    assert seen == Seen.of(replace(data, labels=1 - data.labels), split)


def test_a_first_release_checkpoint_is_not_scored_on_changed_data_unasked():
    folder = Path(__file__).parents[1] / "stored" / "version-1"
    pipeline, nodes = zoo.load(folder / "tagcn.safetensors"), pl.read_csv(folder / "nodes.csv", infer_schema=False)
    grown = pl.concat([nodes, nodes[:1].with_columns(id=pl.lit("new"))])
    tables = pipeline.read_tables(grown, folder / "edges.csv")
    with pytest.raises(ValueError, match=r"no record of the rows.*part 'all'"):
        zoo.evaluate(pipeline, tables)
    assert zoo.evaluate(pipeline, tables, part="all")["labelled"] == grown["label"].count()
