import dataclasses
import math
import tomllib
from pathlib import Path

import pytest

import dgl_gt_datasets as datasets
import zoo
from zoo.models import presets
from zoo.models.builders import BUILT_IN

SETS = ("snap-patents", "arxiv-year", "ogbn-mag", "reddit-binary")
# The paper's Tables 1 and 2, a value a set. None: it states none.
TABLE = {
    "tagcn": {
        "max_part_nodes": (334_000, 90_000, 90_000, None),
        "batch_size": (32, 32, 32, 16),
        "epochs": (300, 300, 700, 500),
        "readout": (None, None, None, "sum"),
        "lr": (0.01, 0.01, 0.01, 7e-3),
        "dropout": (0.5, 0.5, 0.5, 0),
        "hidden": (256, 256, 256, 512),
        "num_layers": (3, 3, 4, 4),
    },
    "gt-gnn": {
        "lr": (5e-4,) * 4,
        "dropout": (0.25, 0.25, 0.25, 0),
        "num_heads": (4,) * 4,
        "ffn_hidden": (128, 128, 128, 512),
        "hidden": (128, 128, 128, 64),
        "num_layers": (3, 3, 3, 6),
        "pe_dropout": (0.025, 0.15, 0.15, 0),
        "pe_hidden": (128, 128, 128, 512),
        "pe_layers": (8, 8, 8, 3),
    },
    "sgt-rpearl": {
        "lr": (5e-4, 5e-4, 5e-4, 1e-5),
        "dropout": (0.05, None, 0.5, 0.01),
        "hidden": (128,) * 4,
        "num_heads": (8,) * 4,
        "hops": (2, 1, 2, 2),
        "num_layers": (3,) * 4,
    },
    "exphormer": {
        name: (value, value, value, None)
        for name, value in {
            "lr": 1e-3,
            "dropout": 0.5,
            "hidden": 256,
            "ffn_hidden": 512,
            "expander_degree": 3,
            "num_heads": 8,
            "num_layers": 2,
        }.items()
    },
}


@pytest.mark.parametrize("model", TABLE)
@pytest.mark.parametrize("column", range(4))
def test_what_is_marked_as_the_papers_is_in_its_tables(model, column):
    entries = tomllib.loads(Path(presets.__file__).with_name("paper.toml").read_text())["entry"]
    chosen = [entry for entry in entries if SETS[column] in entry["datasets"] and model in entry["models"]]
    marked = {name: value for entry in chosen for name, value in entry.get("paper", {}).items()}
    assert {name: marked.get(name) for name in TABLE[model]} == {n: row[column] for n, row in TABLE[model].items()}
    assert marked.items() <= presets.preset_options("paper", SETS[column], model).items()


@pytest.mark.parametrize("model", list(BUILT_IN)[:10])
@pytest.mark.parametrize("name", SETS)
def test_each_preset_takes_a_training_step(name, model):
    if name == "reddit-binary":
        data = datasets.load("synthetic-threads", num_graphs=4)
    else:
        data = datasets.load("sphere", num_nodes=40)
    run = zoo.train(dataclasses.replace(data, name=name), model, preset="paper", epochs=1, fraction=0.2)
    assert math.isfinite(run.metrics["losses"][0])
