"""Provides stand-ins for a suite's own tools: a model that simulates them, or a real server."""
