"""Data sets as ``dgl_gt.Dataset``: benchmarks by name, and a user's own graphs and tables."""

from dgl_gt_datasets.registry import load, names

__all__ = ["load", "names"]
