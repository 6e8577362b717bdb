"""Fits requests to a checkpoint's chat template, wherever it is served."""
