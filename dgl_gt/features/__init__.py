"""Inputs that are computed once on the whole graph."""
