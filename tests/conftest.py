import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from dgl_gt import dgl
from dgl_gt._runtime.dgl_import import HAS_DGL

if not hasattr(torch.jit, "script"):  # torch 2.16 has dropped it, and PyG 2.8 calls it on import
    torch.jit.script = lambda definition: definition

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_root():
    """The folder of real data sets, which is not part of the repository."""
    if "DGL_GT_DATA" not in os.environ:
        pytest.skip("DGL_GT_DATA is not set")
    return Path(os.environ["DGL_GT_DATA"]).resolve()


@pytest.fixture
def awkward_graph():
    """Directed, with a hub in each direction, an isolated last node, a repeated edge and a loop."""

    def make(nodes=40, edges=120, seed=0):
        generator = torch.Generator().manual_seed(seed)
        u, v = torch.randint(nodes - 1, (2, edges), generator=generator)
        others = torch.arange(2, nodes - 1)
        u = torch.cat([u, others, torch.ones_like(others), u[:1], torch.tensor([3])])
        v = torch.cat([v, torch.zeros_like(others), others, v[:1], torch.tensor([3])])
        return dgl.graph((u, v), num_nodes=nodes)

    return make


@pytest.fixture
def dense_adjacency():
    """``A[target, source]`` in float64; repeated edges keep their largest weight."""

    def make(graph, loops=True):
        matrix = torch.zeros(graph.num_nodes(), graph.num_nodes(), dtype=torch.float64)
        weights = graph.edata["weight"].tolist() if "weight" in graph.edata else [1.0] * graph.num_edges()
        for u, v, weight in zip(*(end.tolist() for end in graph.edges()), weights, strict=True):
            if loops or u != v:
                matrix[v, u] = max(float(matrix[v, u]), weight)
        return matrix

    return make


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if not HAS_DGL and item.get_closest_marker("needs_dgl"):
        pytest.skip("needs DGL itself")
