"""Sweep folders that a release wrote must open in every later one. Never write the files here again; add new ones."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import dgl_gt_datasets as datasets
import zoo
from zoo.sweeps.report.reading import read_results

VERSION_1 = Path(__file__).parent / "version-1"


@pytest.mark.parametrize("version", [1, 2])
def test_a_sweep_folder_is_reused_whole(version, tmp_path, monkeypatch):
    stored = VERSION_1.with_name(f"version-{version}") / "sweep"
    folder = shutil.copytree(stored, tmp_path / "sweep")
    monkeypatch.setattr("zoo.sweeps.driver.open_runner", lambda *_: pytest.fail("a stored run was trained again"))
    tables = datasets.read_tables(VERSION_1 / "nodes.csv", VERSION_1 / "edges.csv")
    grid = {"train_fractions": [1], "test_fractions": [0.5, 1], "seeds": [0], "baseline": False}
    rows = zoo.sweep(tables, ["gcn"], **grid, epochs=3, hidden=4, out=folder).rows
    assert [row["score"] for row in rows] == pl.read_csv(stored / "results.csv")["score"].to_list()


def test_a_table_of_results_is_read():
    summary = read_results(VERSION_1 / "sweep").summary()
    assert [(row["test_fraction"], row["mean"]) for row in summary] == [(0.5, 2 / 6), (1.0, 5 / 12)]
