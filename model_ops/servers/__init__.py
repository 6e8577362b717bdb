"""Serves checkpoints through a model server, such as vLLM or SGLang."""
