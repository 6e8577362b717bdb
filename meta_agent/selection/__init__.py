"""Ranks the pairings: races on dev, confirmation of the leaders, and the choice of parents."""
