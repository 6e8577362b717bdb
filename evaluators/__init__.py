"""Scores: suites, splits, the sandbox, episodes, races, statistics and the frozen test."""
