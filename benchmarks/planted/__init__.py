"""Planted problems, whose true scores are known, and the searches that are compared on them."""
