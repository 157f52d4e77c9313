"""The graph side against dense algebra, the manifold side against closed forms, and one against the other."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dgl_gt import manifold as mf

SPHERE = mf.Sphere()
HARMONICS = [  # the degree, and a harmonic polynomial of it
    (0, lambda x, y, z: 1 + 0 * x),
    (1, lambda x, y, z: x - 2 * z),
    (2, lambda x, y, z: x * y + 3 * z**2 - 1),
    (3, lambda x, y, z: x * y * z + y**3 - 3 * y * x**2),
    (4, lambda x, y, z: 35 * z**4 - 30 * z**2 + 3),
]


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64)


def coordinates(points):
    return points


@pytest.fixture(scope="module")
def graph():
    return mf.kernel_graph(SPHERE, SPHERE.sample(120))


def dense_filter(graph, taps, x, step):
    adjacency = torch.zeros(len(x), len(x)).index_put_(graph.graph.edges(), graph.graph.edata["weight"]).double()
    laplacian = graph.scale * (adjacency.sum(1).diag() - adjacency)
    return sum(torch.linalg.matrix_exp(-k * step * laplacian) @ x @ tap for k, tap in enumerate(taps))


@pytest.mark.parametrize("step", [0.1, 1.0])
@pytest.mark.parametrize(("degree", "harmonic"), HARMONICS)
def test_manifold_filter_scales_a_harmonic_by_its_frequency_response(degree, harmonic, step):
    taps, points = torch.tensor([0.5, -2.0, 3.0]), SPHERE.sample(20)
    response = sum(float(h) * np.exp(-k * step * degree * (degree + 1)) for k, h in enumerate(taps))
    filtered = mf.manifold_filter(SPHERE.quadrature(24), taps.view(3, 1, 1), lambda p: harmonic(*p.T)[:, None], step)
    torch.testing.assert_close(filtered(points)[:, 0], response * harmonic(*points.T))


def test_manifold_network_on_the_circle_matches_the_fourier_transform():
    grid, filters = mf.Torus(1).quadrature(255).points, [random(3, 2, 4), random(2, 4, 3), random(1, 3, 2)]
    x, squares = grid, torch.arange(129.0).double()[:, None] ** 2
    for taps in filters:
        modes = torch.fft.rfft(x, dim=0)
        x = sum(torch.fft.irfft(modes * (-0.3 * k * squares).exp(), dim=0) @ tap for k, tap in enumerate(taps)).tanh()
    network = mf.manifold_network(mf.Torus(1).quadrature(200), filters, coordinates, step=0.3)
    torch.testing.assert_close(network(grid), x, atol=1e-6, rtol=0)


def test_manifold_attention_on_coordinates_is_the_mean_of_a_von_mises_fisher_law():
    (q, k, v), points = (qkv := random(3, 3, 3)), SPHERE.sample(20)
    direction = points @ q.T @ k
    kappa = direction.norm(dim=1, keepdim=True)
    expected = (1 / kappa.tanh() - 1 / kappa) * direction / kappa @ v.T
    torch.testing.assert_close(mf.manifold_attention(SPHERE.quadrature(40), qkv, coordinates)(points), expected)


@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 1e-4), (torch.float64, 2e-5)])
@pytest.mark.parametrize(("num_taps", "step"), [(1, 1.0), (2, 1e-9), (2, 0.01), (4, 1.0), (2, 10.0)])
def test_graph_filter_matches_the_matrix_exponential(graph, num_taps, step, dtype, within):
    taps, x = random(num_taps, 3, 2), random(120, 3)
    found = mf.graph_filter(graph, taps, x.to(dtype), step)
    torch.testing.assert_close(found, dense_filter(graph, taps, x, step).to(dtype), atol=within, rtol=0)


def test_graph_transformer_and_its_gradients_match_equations_7_and_8(graph):
    taps, qkv, x = inputs = [part.requires_grad_() for part in (random(3, 3, 5), random(3, 5, 5) / 2, random(120, 3))]
    q, k, v = (dense_filter(graph, taps, x, 0.5).sin() @ weight.T for weight in qkv)
    expected = (q @ k.T).softmax(1) @ v
    found = mf.graph_transformer(graph, [taps], qkv, x.float(), 0.5, torch.sin).double()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad((y * random(120, 5)).sum(), inputs) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("manifold", [SPHERE, mf.Torus(3)], ids=str)
def test_the_errors_of_both_theorems_fall_as_the_graph_grows(manifold):
    filters, qkv = [random(3, manifold.ambient_dim, 4) / 3, random(3, 4, 4) / 2], random(3, 4, 4) / 3
    quadrature = manifold.quadrature(16)
    mnn = mf.manifold_network(quadrature, filters, coordinates)
    mt = mf.manifold_transformer(quadrature, filters, qkv, coordinates)

    def errors(n, seed):
        graph = mf.kernel_graph(manifold, manifold.sample(n, seed))
        x = mf.sample_signal(coordinates, graph.points)
        pairs = (mf.graph_network(graph, filters, x), mnn), (mf.graph_transformer(graph, filters, qkv, x), mt)
        return [float((y - limit(graph.points)).norm(dim=1).max()) for y, limit in pairs]

    small, medium, large = (np.mean([errors(n, seed) for seed in range(3)], axis=0) for n in (300, 1200, 4800))
    assert (small > medium).all() and (medium > large).all() and (large < small / 2).all()


def test_the_example_prints_slopes_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", "--quick", "--out", str(tmp_path / "plots")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/manifold_convergence.py"), run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    slopes = [float(row[-2]) for row in rows if "Theorem" in row]
    assert len(slopes) == 4 and max(slopes) < 0
    by_limit = np.reshape([float(row[-3]) for row in rows if "limit" in row], (2, 3))
    assert (np.diff(by_limit) > 0).all()
    assert (tmp_path / "plots/manifold_convergence.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: mf.graph_filter(g, random(2, 4, 1), g.points), r"taps must be \[K, 3, F_out\]"),
        (lambda g: mf.graph_filter(g, random(2, 3, 1), g.points[:5]), r"must be floats \[120, F\]"),
        (lambda g: mf.graph_filter(g, random(2, 3, 1), g.points, -1), "step must be a positive"),
        (lambda g: mf.graph_filter(g, random(2, 3, 1), g.points, 1e12), "above the limit of 100,000"),
        (lambda g: mf.graph_attention(g, random(3, 2, 2), g.points), r"qkv must be \[3, 3, 3\]"),
        (lambda g: mf.manifold_attention(SPHERE.quadrature(8), random(3, 3), coordinates), "qkv must be"),
        (lambda g: mf.manifold_filter(SPHERE.quadrature(8), random(2, 3, 1), coordinates, 0.1), "at least 24"),
        (lambda g: mf.manifold_filter(SPHERE.quadrature(8), random(2, 3, 1), coordinates)(2 * g.points), "not on"),
    ],
)
def test_bad_input_is_refused(graph, call, message):
    with pytest.raises(ValueError, match=message):
        call(graph)
