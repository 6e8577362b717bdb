"""Runs model workers on a Ray cluster. Nothing here is imported unless a campaign sets `ray`."""
