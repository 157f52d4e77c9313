"""Stands in for ``dgl`` where that has no wheel: the graph type and the few calls that this package makes."""

import itertools
from collections import UserDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

__version__ = "not installed"
NID = EID = "_ID"
_ADVICE = "needs DGL, which is not installed. PyPI has it for Python 3.11 and 3.12."


class _Rows(UserDict[str, Tensor]):
    """``ndata`` or ``edata``."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__()

    def __setitem__(self, name: str, values: Tensor) -> None:
        if len(values) != self.count:
            raise ValueError(f"{name!r} must have {self.count:,} rows, got {len(values):,}.")
        super().__setitem__(name, values)


class DGLGraph:
    """A graph, or a batch of graphs, with one type of node and edge. Each method is DGL's of the same name."""

    is_homogeneous, idtype = True, torch.int64

    def __init__(self, source: Tensor, target: Tensor, num_nodes: int) -> None:
        self._graph, self.ndata, self.edata = (source, target), _Rows(num_nodes), _Rows(len(source))
        self._batch_num_nodes: Tensor | None = None
        self._batch_num_edges: Tensor | None = None

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes()}, num_edges={self.num_edges()})"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a graph's {name!r} {_ADVICE}")

    def num_nodes(self) -> int:
        return self.ndata.count

    def num_edges(self) -> int:
        return self.edata.count

    def edges(self) -> tuple[Tensor, Tensor]:
        return self._graph

    def find_edges(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        return self._graph[0][ids], self._graph[1][ids]

    def out_degrees(self) -> Tensor:
        return self._graph[0].bincount(minlength=self.num_nodes())

    def in_degrees(self) -> Tensor:
        return self._graph[1].bincount(minlength=self.num_nodes())

    @property
    def batch_size(self) -> int:
        return len(self.batch_num_nodes())

    def batch_num_nodes(self) -> Tensor:
        return torch.tensor([self.num_nodes()]) if self._batch_num_nodes is None else self._batch_num_nodes

    def batch_num_edges(self) -> Tensor:
        return torch.tensor([self.num_edges()]) if self._batch_num_edges is None else self._batch_num_edges

    def set_batch_num_nodes(self, sizes: Tensor) -> None:
        self._batch_num_nodes = sizes

    def set_batch_num_edges(self, sizes: Tensor) -> None:
        self._batch_num_edges = sizes


def graph(ends: tuple[Any, Any], num_nodes: int | None = None, idtype: torch.dtype | None = None) -> DGLGraph:
    """The graph with edges ``ends[0] -> ends[1]``. Its ids are int64, whatever ``idtype`` asks."""
    source, target = (torch.as_tensor(end, dtype=torch.int64) for end in ends)
    if source.ndim != 1 or source.shape != target.shape:
        raise ValueError(f"the ends must be flat and of one length, got {list(source.shape)}, {list(target.shape)}.")
    if num_nodes is None:
        num_nodes = int(max(source.max(), target.max())) + 1 if len(source) else 0
    return DGLGraph(source, target, num_nodes)


def rand_graph(num_nodes: int, num_edges: int) -> DGLGraph:
    """A graph with uniformly random edges, which may repeat."""
    return graph(tuple(torch.randint(num_nodes, (2, num_edges))), num_nodes)


def batch(graphs: Sequence[DGLGraph]) -> DGLGraph:
    """The graphs side by side."""
    *starts, total = itertools.accumulate((each.num_nodes() for each in graphs), initial=0)
    ends = torch.cat([torch.stack(each.edges()) + start for each, start in zip(graphs, starts, strict=True)], 1)
    joined = DGLGraph(ends[0], ends[1], total)
    joined.set_batch_num_nodes(torch.cat([each.batch_num_nodes() for each in graphs]))
    joined.set_batch_num_edges(torch.cat([each.batch_num_edges() for each in graphs]))
    joined.ndata.update({name: torch.cat([each.ndata[name] for each in graphs]) for name in graphs[0].ndata})
    joined.edata.update({name: torch.cat([each.edata[name] for each in graphs]) for name in graphs[0].edata})
    return joined


def __getattr__(name: str) -> Any:
    raise AttributeError(f"dgl.{name} {_ADVICE}")
