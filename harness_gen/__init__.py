"""Writes harnesses: templates, briefs, proposers, patching and checks."""
