"""Holds edits to a harness. Each is a decorator on `run`, with settings at the top of its file."""
