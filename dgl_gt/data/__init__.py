"""Data sets, splits and labels."""
