"""Fetches, makes, verifies and stores checkpoints."""
