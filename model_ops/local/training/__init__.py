"""Trains and merges checkpoints, inside the training worker."""
