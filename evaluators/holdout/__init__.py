"""Runs the frozen test and its controls, and gives the verdict. The search cannot import it."""
