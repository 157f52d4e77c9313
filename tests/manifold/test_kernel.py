import numpy as np
import pytest
import torch
from scipy.sparse.linalg import LinearOperator, eigsh

from dgl_gt.manifold import Sphere, Torus, bandwidth_for_degree, default_bandwidth, kernel_graph


def low_eigenvalues(graph, count):
    def multiply(x):
        return graph.laplacian(torch.from_numpy(x).float().view(-1, 1)).double().numpy()

    start = np.random.default_rng(0).standard_normal(len(graph.points))
    operator = LinearOperator((len(start), len(start)), multiply, dtype=float)
    return np.sort(eigsh(operator, count, which="SA", v0=start, tol=1e-4, return_eigenvectors=False))


@pytest.mark.parametrize("manifold", [Sphere(), Torus(1), Torus(3)], ids=str)
def test_weights_are_equation_6_within_the_cutoff(manifold):
    points, e = manifold.sample(150), 0.45
    graph = kernel_graph(manifold, points, e, cutoff=3.5).graph
    distances = torch.cdist(points, points)
    expected = (torch.exp(-(distances**2) / (4 * e**2)) / e**2 * (distances <= 3.5 * e)).fill_diagonal_(0)
    stored = torch.zeros(150, 150).index_put_(graph.edges(), graph.edata["weight"], accumulate=True)
    torch.testing.assert_close(stored, expected.float())


def test_sphere_eigenvalues_approach_l_times_l_plus_1():
    exact = np.repeat([0, 2, 6, 12], [1, 3, 5, 7])
    found = [low_eigenvalues(kernel_graph(Sphere(), Sphere().sample(n)), 17) for n in (500, 2000, 8000)]
    errors = [np.abs(values[1:16] / exact[1:] - 1).mean() for values in found]
    assert errors[0] > errors[1] > errors[2]
    np.testing.assert_allclose(found[-1][:16], exact, rtol=0.12, atol=1e-3)
    assert (np.diff(found[-1]) > 1).nonzero()[0].tolist() == [0, 3, 8, 15]  # clusters of 1, 3, 5 and 7


@pytest.mark.parametrize("cutoff", [2, 4, 8])
@pytest.mark.parametrize(("dim", "steps"), [(1, 1000), (2, 120)])
def test_the_scale_holds_for_any_cutoff_and_dimension(dim, steps, cutoff):
    """On a regular grid there is no sampling noise, and each coordinate has the eigenvalue 1."""
    points = Torus(dim).quadrature(steps - 1).points
    graph = kernel_graph(Torus(dim), points, 0.6 / cutoff, cutoff=cutoff)
    torch.testing.assert_close(graph.laplacian(points.float()), points.float(), atol=0.04, rtol=0)


def test_default_bandwidth_falls_at_its_rate():
    ratio = default_bandwidth(Torus(3), 10**6) / default_bandwidth(Torus(3), 10**3)
    assert ratio == pytest.approx((2 / 1000) ** (1 / 7))


@pytest.mark.parametrize(
    ("manifold", "nodes", "degree", "within"),
    [(Sphere(), 20_000, 50, 0.02), (Torus(4), 3000, 30, 0.03), (Torus(2), 200, 24, 0), (Sphere(), 30, 29, 0)],
)
def test_bandwidth_for_degree_gives_that_degree(manifold, nodes, degree, within):
    points = manifold.sample(nodes)
    graph = kernel_graph(manifold, points, bandwidth_for_degree(points, degree)).graph
    assert graph.num_edges() / nodes == pytest.approx(degree, rel=within)


def test_a_disconnected_graph_is_refused_unless_allowed():
    points = Sphere().sample(300)
    with pytest.raises(ValueError, match=r"bandwidth 1e-05 .* disconnected, in 300 pieces.* Raise the bandwidth"):
        kernel_graph(Sphere(), points, 1e-5)
    assert kernel_graph(Sphere(), points, 1e-5, allow_disconnected=True).graph.num_edges() == 0


def test_a_graph_past_the_memory_is_refused(monkeypatch):
    points = Sphere().sample(3000)
    monkeypatch.setattr("dgl_gt.manifold.checks.available_bytes", lambda: 10**8)
    with pytest.raises(ValueError, match=r"mean degree of about 2,999 would need .* 100\.0 MB is free"):
        kernel_graph(Sphere(), points, 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda points: kernel_graph(Sphere(), points, 0), "bandwidth must be a positive"),
        (lambda points: kernel_graph(Sphere(), points, cutoff=float("nan")), "cutoff must be a positive"),
        (lambda points: kernel_graph(Torus(2), points), r"must be \[N, 4\]"),
        (lambda points: kernel_graph(Sphere(), 2 * points), r"is not on Sphere\(\)"),
        (lambda points: kernel_graph(Sphere(), points * torch.nan), r"is not on Sphere\(\)"),
        (lambda points: kernel_graph(Sphere(), points[:1], 1.0), "at least 2"),
        (lambda points: bandwidth_for_degree(points, 20), "at most 19, got 20"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(Sphere().sample(20))
