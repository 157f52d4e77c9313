import csv
import time

import psutil
import pytest

import dgl_gt_datasets as datasets
from zoo.models import registry
from zoo.sweeps.plan.grid import Grid
from zoo.sweeps.plan.request import Request

TROUBLE = '''
import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

import zoo
from dgl_gt import memory


@zoo.register("trouble")
class Trouble(nn.Module):
    """A linear model that misbehaves on a graph of `nodes` nodes."""

    def __init__(self, in_feats: int, out_feats: int, how: str = "", nodes: int = 0, gate: str = ""):
        super().__init__()
        self.linear, self.how, self.nodes, self.gate = nn.Linear(in_feats, out_feats), how, nodes, gate

    def forward(self, graph, x):
        if len(x) == self.nodes:
            if self.how == "wait" and not Path(self.gate).exists():
                Path(f"{self.gate}.new").write_text(str(os.getpid()))
                Path(f"{self.gate}.new").rename(self.gate)
                time.sleep(100)
            if self.how == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.how == "raise":
                raise RuntimeError("<script>alert(1)</script>")
            if self.how == "allocate":
                torch.empty(2**50)
            if self.how == "report":
                raise RuntimeError(memory.available_bytes())
            if self.how == "fill":
                print("a model may print")
                torch.ones(75_000_000)
        return self.linear(nn.functional.dropout(x, 0.2, self.training))
'''


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))


@pytest.fixture(scope="session")
def sphere():
    """Parts of 200, 100 and 100 nodes."""
    return datasets.load("sphere", num_nodes=400)


@pytest.fixture(scope="session")
def plan():
    def make(data, models, preset=None, model_options=None, **options):
        axes = {"seeds": [0], "train_fractions": [1], "test_fractions": [1], "baseline": False, "margin": 0}
        request = Request(models=models, preset=preset, options=options, model_options=model_options or {}, **axes)
        return Grid(data, request)

    return make


@pytest.fixture
def trouble(tmp_path):
    """A user's module."""
    (file := tmp_path / "trouble.py").write_text(TROUBLE)
    return file


@pytest.fixture(scope="session")
def read_rows():
    def read(folder):
        with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait


@pytest.fixture(scope="session")
def is_gone():
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return gone
