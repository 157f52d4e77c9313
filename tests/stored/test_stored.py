"""Files that a release wrote must open in every later one. Never write the files here again; add new ones."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import dgl_gt_datasets as datasets
import zoo

VERSION_1, VERSION_2 = (Path(__file__).parent / f"version-{number}" for number in (1, 2))


@pytest.mark.parametrize("name", ["tagcn", "gt-gnn", "sgt-rpearl", "exphormer"])
def test_a_checkpoint_gives_the_predictions_it_gave_when_saved(name):
    pipeline = zoo.load(VERSION_1 / f"{name}.safetensors")
    tables = pipeline.read_tables(VERSION_1 / "nodes.csv", VERSION_1 / "edges.csv")
    expected = pl.read_csv(VERSION_1 / f"{name}.csv")
    assert_frame_equal(zoo.predict(pipeline, tables).table, expected, check_dtypes=False, abs_tol=1e-4)
    assert zoo.evaluate(pipeline, tables)["part"] == "test"


@pytest.mark.parametrize("name", ["members", "links", "molecules", "fragments"])
def test_a_checkpoint_of_version_2_gives_the_predictions_it_gave_when_saved(name):
    """Between them they have known labels, both blends, heavy tails, edge features, times and several networks."""
    pipeline = zoo.load(VERSION_2 / f"{name}.safetensors")
    if name in ("molecules", "fragments"):
        pytest.importorskip("rdkit")
        data = datasets.read_molecules(VERSION_2 / "smiles.csv")
    else:
        data = pipeline.read_tables(VERSION_2 / "nodes.csv", VERSION_2 / "edges.csv")
    found = zoo.predict(pipeline, data, **({"pairs": VERSION_2 / "links.csv"} if name == "links" else {})).table
    assert_frame_equal(found, pl.read_csv(VERSION_2 / f"{name}.csv", schema=found.schema), abs_tol=1e-3)
    assert zoo.evaluate(pipeline, data)["part"] == "test"
