"""Answers questions about a run, as records that both the terminal and the viewer display."""
