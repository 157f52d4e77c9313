"""Runs whose task is to predict links."""
