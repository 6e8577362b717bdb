"""Implements the llm, command and inbox proposers. The builtin one has its own package."""
