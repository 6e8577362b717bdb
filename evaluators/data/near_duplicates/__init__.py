"""Finds the tasks that are near-copies of one another. Start with `grouping.py`."""
