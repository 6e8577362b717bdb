"""Runs episodes: the runner caches and bills them, and the player and broker play them."""
