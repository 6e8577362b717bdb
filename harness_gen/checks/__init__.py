"""Finds what is wrong with a harness without running it."""
