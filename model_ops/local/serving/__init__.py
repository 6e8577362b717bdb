"""Implements the inference worker, which serves local checkpoints."""
