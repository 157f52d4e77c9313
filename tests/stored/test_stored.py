"""Files that a release wrote must open in every later one. Never write the files here again; add new ones."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import zoo

VERSION_1 = Path(__file__).parent / "version-1"


@pytest.mark.parametrize("name", ["tagcn", "gt-gnn", "sgt-rpearl", "exphormer"])
def test_a_checkpoint_gives_the_predictions_it_gave_when_saved(name):
    pipeline = zoo.load(VERSION_1 / f"{name}.safetensors")
    tables = pipeline.read_tables(VERSION_1 / "nodes.csv", VERSION_1 / "edges.csv")
    expected = pl.read_csv(VERSION_1 / f"{name}.csv")
    assert_frame_equal(zoo.predict(pipeline, tables).table, expected, check_dtypes=False, abs_tol=1e-4)
    assert zoo.evaluate(pipeline, tables)["part"] == "test"
