"""Starts the parts of a campaign, and takes it from its file to its verdict."""
