"""Graphs, and what is derived from them."""

from dgl_gt.graph.build import make_graph
from dgl_gt.graph.khop import PatternTooLargeError
from dgl_gt.graph.pattern import Pattern
from dgl_gt.graph.structure import Structure, structure_of

__all__ = ["Pattern", "PatternTooLargeError", "Structure", "make_graph", "structure_of"]
