"""Implements the builtin proposer, a library of source edits that needs no large model."""
