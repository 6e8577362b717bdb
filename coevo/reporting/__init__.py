"""Defines a run's report, builds it from the store, and puts it into words."""
