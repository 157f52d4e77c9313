"""What is installed. Nothing here imports it, so this works where the rest does not."""

import platform
from importlib import metadata

_PACKAGES = ("dgl-gt", "torch", "dgl", "numba", "numpy", "scipy", "scikit-learn", "ogb", "polars", "triton")


def versions() -> dict[str, str]:
    """The versions of Python and of the packages that results depend on."""
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = "not installed"
    return found
