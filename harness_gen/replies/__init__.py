"""Parses a model's reply into a harness, or says why it cannot."""
