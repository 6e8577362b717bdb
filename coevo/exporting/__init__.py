"""Writes a pairing to a folder from which it runs without coevo."""
