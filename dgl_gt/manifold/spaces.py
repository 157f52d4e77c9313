"""Manifolds whose Laplace-Beltrami eigenfunctions are known, under their uniform probability measure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_counts
from dgl_gt.data.strata import generator
from dgl_gt.manifold.checks import check_memory, check_positive

_MAX_HARMONIC = 80  # SciPy's Legendre functions overflow above degree 85


class Spectrum(NamedTuple):
    """The first n eigenpairs of the Laplace-Beltrami operator.

    Attributes:
        eigenvalues: ascending, float64 ``[n]``.
        eigenfunctions: from points ``[N, M]`` to float64 ``[N, n]``. They are orthonormal.
        degree: the highest degree among them, as polynomials of the coordinates.
    """

    eigenvalues: Tensor
    eigenfunctions: Callable[[Tensor], Tensor]
    degree: int


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Float64 ``points`` and ``weights`` that integrate polynomials of the coordinates up to ``degree`` exactly."""

    manifold: "Manifold"
    degree: int
    points: Tensor
    weights: Tensor


class Manifold(ABC):
    """A product of ``factors`` unit spheres of one dimension. Its points are float64 rows of M coordinates."""

    dim: int
    factors: int
    volume: float

    @property
    def ambient_dim(self) -> int:
        """M, the dimension of the space that the manifold lies in."""
        return self.dim + self.factors

    def sample(self, num_points: int, seed: int = 0) -> Tensor:
        """Independent uniform points ``[N, M]``. With one seed, a sample starts with every smaller one."""
        check_counts(num_points=num_points)
        check_memory(24 * num_points * self.ambient_dim, f"{num_points:,} points", "Sample fewer.")
        normal = torch.from_numpy(generator(seed, "manifold").standard_normal((num_points, self.ambient_dim)))
        return torch.nn.functional.normalize(normal.unflatten(1, (self.factors, -1)), dim=2).flatten(1)

    def check_points(self, points: Tensor) -> None:
        """Refuse rows that are not points of this manifold."""
        if points.ndim != 2 or points.shape[1] != self.ambient_dim:
            raise ValueError(f"points of {self} must be [N, {self.ambient_dim}], got {list(points.shape)}.")
        radii = points.double().unflatten(1, (self.factors, -1)).norm(dim=2)
        if (off := ~((radii - 1).abs() < 1e-5).all(1)).any():
            raise ValueError(f"the point {points[off][0].tolist()} is not on {self}. Draw points with its sample().")

    @abstractmethod
    def spectrum(self, max_eigenvalue: float) -> Spectrum:
        """The eigenpairs up to ``max_eigenvalue``. They span the bandlimited signals of definition 1."""

    @abstractmethod
    def quadrature(self, degree: int) -> Quadrature:
        """A rule for the uniform probability measure."""


def _angles(degree: int) -> Tensor:
    """Equal steps round a circle, whose mean is exact for frequencies up to ``degree``."""
    return torch.arange(degree + 1, dtype=torch.float64) * (2 * math.pi / (degree + 1))


def _grid(steps: Tensor, dim: int) -> Tensor:
    """Every tuple of ``dim`` of these values, as rows."""
    return torch.cartesian_prod(*[steps] * dim).view(-1, dim)


@dataclass(frozen=True)
class Sphere(Manifold):
    """The unit sphere in 3-space. The eigenvalue ``l (l + 1)`` has the ``2 l + 1`` spherical harmonics of degree l."""

    dim, factors, volume = 2, 1, 4 * math.pi

    def spectrum(self, max_eigenvalue: float) -> Spectrum:
        from scipy.special import gammaln, lpmv

        check_positive(max_eigenvalue=max_eigenvalue)
        top = math.floor(math.sqrt(max_eigenvalue + 0.25) - 0.5)
        if top > _MAX_HARMONIC:
            raise ValueError(
                f"eigenvalues up to {max_eigenvalue:g} need harmonics of degree {top}, above the limit of "
                f"{_MAX_HARMONIC}. Ask for fewer, or give a filter a larger step."
            )
        degrees, signed = np.array([(n, m) for n in range(top + 1) for m in range(-n, n + 1)]).T
        orders = abs(signed)
        norms = np.sqrt((2 * degrees + 1) * (1 + (orders > 0)))
        norms *= np.exp((gammaln(degrees - orders + 1) - gammaln(degrees + orders + 1)) / 2)

        def harmonics(points: Tensor) -> Tensor:
            x, y, z = points.double().numpy().T[:, :, None]
            waves = np.cos(orders * np.arctan2(y, x) - (signed < 0) * np.pi / 2)
            return torch.from_numpy(norms * lpmv(orders, degrees, z.clip(-1, 1)) * waves)

        return Spectrum(torch.from_numpy(degrees * (degrees + 1.0)), harmonics, top)

    def quadrature(self, degree: int) -> Quadrature:
        """Gauss-Legendre heights by equal steps in longitude."""
        from scipy.special import roots_legendre

        check_counts(degree=degree)
        check_memory(48 * (degree + 1) ** 2, f"a quadrature of degree {degree}", "Lower the degree.")
        heights, weights = map(torch.from_numpy, roots_legendre(degree // 2 + 1))
        z, angle = torch.cartesian_prod(heights, _angles(degree)).T
        radius = (1 - z**2).sqrt()
        points = torch.stack([radius * angle.cos(), radius * angle.sin(), z], dim=1)
        return Quadrature(self, degree, points, weights.repeat_interleave(degree + 1) / (2 * (degree + 1)))


@dataclass(frozen=True)
class Torus(Manifold):
    """The flat torus: ``dim`` unit circles, with coordinates ``cos a_1, sin a_1, cos a_2, ...``.

    Each vector k of whole numbers has the eigenvalue ``|k|^2`` and the eigenfunction ``cos(k . a) + sin(k . a)``.
    """

    dim: int = 3

    def __post_init__(self) -> None:
        check_counts(dim=self.dim)

    @property
    def factors(self) -> int:  # type: ignore[override]
        return self.dim

    @property
    def volume(self) -> float:  # type: ignore[override]
        return (2 * math.pi) ** self.dim

    def spectrum(self, max_eigenvalue: float) -> Spectrum:
        check_positive(max_eigenvalue=max_eigenvalue)
        top = math.isqrt(int(max_eigenvalue))
        check_memory(
            24 * self.dim * (2 * top + 1) ** self.dim,
            f"the eigenvalues of {self} up to {max_eigenvalue:g}",
            "Ask for fewer, or give a filter a larger step.",
        )
        waves = _grid(torch.arange(-top, top + 1, dtype=torch.float64), self.dim)
        waves = waves[waves.square().sum(1) <= max_eigenvalue]
        eigenvalues, order = waves.square().sum(1).sort(stable=True)
        waves = waves[order]

        def plane_waves(points: Tensor) -> Tensor:
            angles = torch.atan2(points[:, 1::2].double(), points[:, ::2].double())
            return math.sqrt(2) * torch.sin(angles @ waves.T + math.pi / 4)

        return Spectrum(eigenvalues, plane_waves, top)

    def quadrature(self, degree: int) -> Quadrature:
        """A grid of ``degree + 1`` equal steps round each circle."""
        check_counts(degree=degree)
        count = (degree + 1) ** self.dim
        check_memory(48 * self.dim * count, f"a quadrature of degree {degree} on {self}", "Lower the degree.")
        angles = _grid(_angles(degree), self.dim)
        points = torch.stack([angles.cos(), angles.sin()], dim=2).flatten(1)
        return Quadrature(self, degree, points, points.new_full((count,), 1 / count))
