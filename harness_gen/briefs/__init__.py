"""Builds the brief that a proposer reads. It holds only aggregates of dev, and nothing of test."""
