"""Serves and makes checkpoints. Only `model_ops.local`, which runs in workers, imports torch."""
