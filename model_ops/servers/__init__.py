"""Checkpoints behind a model server, such as vLLM or SGLang."""
