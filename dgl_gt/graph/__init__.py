"""Graphs, and what is derived from them."""
