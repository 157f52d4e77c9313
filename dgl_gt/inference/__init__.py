"""Running a model on a whole graph in little memory."""

from dgl_gt.inference.executor import Outputs, check_duration, check_feasible, infer

__all__ = ["Outputs", "check_duration", "check_feasible", "infer"]
