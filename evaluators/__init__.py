"""Measures agents: holds the suites, splits, sandbox, episodes, races and frozen test."""
