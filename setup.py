"""The package layout. Everything else is in ``pyproject.toml``."""

from setuptools import find_packages, setup

# ``datasets/`` holds a package and is not one: a top-level ``datasets`` would shadow Hugging Face's.
setup(
    packages=find_packages(include=["dgl_gt", "dgl_gt.*", "zoo", "zoo.*"]) + find_packages("datasets"),
    package_dir={"dgl_gt_datasets": "datasets/dgl_gt_datasets"},
    package_data={"": ["py.typed", "*.toml", "*.jinja"]},
)
