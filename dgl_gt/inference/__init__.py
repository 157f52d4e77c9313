"""Running a model on a whole graph in little memory."""

from dgl_gt.inference.budget import check_feasible
from dgl_gt.inference.duration import check_duration
from dgl_gt.inference.run import Outputs, infer

__all__ = ["Outputs", "check_duration", "check_feasible", "infer"]
