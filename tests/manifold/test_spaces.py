import math

import numpy as np
import pytest
import torch
from scipy.stats import kstest

from dgl_gt.manifold import Sphere, Torus, interpolate, l12_distance, sample_signal

MANIFOLDS = [Sphere(), Torus(1), Torus(2), Torus(3)]


def test_sphere_heights_and_torus_angles_are_uniform():
    heights = Sphere().sample(5000)[:, 2]
    assert kstest(heights, "uniform", (-1, 2)).pvalue > 0.01
    cos, sin = Torus(3).sample(5000)[:, 4:].T
    assert kstest(torch.atan2(sin, cos), "uniform", (-math.pi, 2 * math.pi)).pvalue > 0.01


def test_samples_are_seeded_and_nested():
    assert torch.equal(Sphere().sample(10, seed=4), Sphere().sample(30, seed=4)[:10])
    assert not torch.equal(Sphere().sample(10, seed=4), Sphere().sample(10, seed=5))


def test_quadratures_give_known_moments_at_their_degree():
    sphere, torus = Sphere().quadrature(6), Torus(2).quadrature(4)
    assert float(sphere.weights @ sphere.points.prod(1) ** 2) == pytest.approx(1 / 105)
    assert (sphere.weights @ sphere.points**6).tolist() == pytest.approx([1 / 7] * 3)
    assert (torus.weights @ torus.points**4).tolist() == pytest.approx([3 / 8] * 4)


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=str)
def test_eigenfunctions_are_orthonormal(manifold):
    eigenvalues, eigenfunctions, degree = manifold.spectrum(20)
    quadrature = manifold.quadrature(2 * degree)
    values = eigenfunctions(quadrature.points)
    torch.testing.assert_close(values.T @ (quadrature.weights[:, None] * values), torch.eye(len(eigenvalues)).double())


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=str)
def test_eigenpairs_solve_the_laplace_equation(manifold):
    """Extended to be constant along rays, a function has the same Laplacian in space as on the manifold."""
    eigenvalues, eigenfunctions, _ = manifold.spectrum(20)
    points, h = manifold.sample(7), 1e-4

    def extended(at):
        return eigenfunctions(torch.nn.functional.normalize(at.view(7, manifold.factors, -1), dim=2).flatten(1))

    steps = h * torch.eye(manifold.ambient_dim, dtype=torch.float64)
    laplacian = sum(2 * extended(points) - extended(points + s) - extended(points - s) for s in steps) / h**2
    torch.testing.assert_close(laplacian, eigenvalues * eigenfunctions(points), atol=1e-4, rtol=0)


def test_multiplicities():
    assert Sphere().spectrum(12).eigenvalues.tolist() == [0] + [2] * 3 + [6] * 5 + [12] * 7
    assert Torus(3).spectrum(4).eigenvalues.tolist() == [0] + [1] * 6 + [2] * 12 + [3] * 8 + [4] * 6


def test_the_highest_harmonics_obey_the_addition_theorem():
    points = torch.cat([Sphere().sample(3), torch.eye(3).double()])
    squares = Sphere().spectrum(80 * 81).eigenfunctions(points)[:, 80**2 :].square().sum(1)
    assert squares.tolist() == pytest.approx([161] * 6)


def test_interpolation_takes_the_nearest_point_and_sampling_undoes_it():
    points, others, x = Torus(2).sample(50), Torus(2).sample(200, seed=1), torch.arange(100.0).view(50, 2)
    assert torch.equal(interpolate(x, points)(others), x[torch.cdist(others, points).argmin(1)])
    assert torch.equal(sample_signal(interpolate(x, points), points), x)


def test_l12_distance_is_the_mean_of_the_norm():
    distance = l12_distance(Sphere().quadrature(200), lambda p: p[:, :2], lambda p: 0 * p[:, :2])
    assert distance == pytest.approx(np.pi / 4, abs=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Torus(0), "dim must be a whole number"),
        (lambda: Sphere().sample(0), "num_points must be"),
        (lambda: Sphere().sample(10**13), "would need .* Sample fewer"),
        (lambda: Sphere().spectrum(1e6), "degree 999, above the limit of 80"),
        (lambda: Torus(12).spectrum(400), "would need .* larger step"),
        (lambda: Torus(12).quadrature(30), "would need .* Lower the degree"),
        (lambda: Sphere().quadrature(10**7), "would need .* Lower the degree"),
        (lambda: sample_signal(lambda p: p[:, 0], Sphere().sample(5)), r"must be floats \[5, F\]"),
        (lambda: l12_distance(Sphere().quadrature(2), lambda p: p, lambda p: p[:, :1]), "got 3 and 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
