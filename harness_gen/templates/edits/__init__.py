"""Edits to a harness. Each is a decorator on `run`, with its settings at the top of its file."""
