"""Fitting a model's weights."""

from dgl_gt.training.loop import History, Schedule, Validation, fit

__all__ = ["History", "Schedule", "Validation", "fit"]
