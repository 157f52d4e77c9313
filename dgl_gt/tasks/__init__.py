"""What is predicted: a row a node, a graph or a link. A new task is a module here and an entry in ``TASKS``."""

from dgl_gt.data.dataset import Dataset, Level
from dgl_gt.tasks.base import BaseTask
from dgl_gt.tasks.graph import GraphTask
from dgl_gt.tasks.links import LinkTask
from dgl_gt.tasks.node import NodeTask

TASKS: dict[Level, type[BaseTask]] = {"node": NodeTask, "graph": GraphTask, "link": LinkTask}


def task_of(data: Dataset) -> BaseTask:
    """The task of predicting this data's rows."""
    return TASKS[data.level](data)
