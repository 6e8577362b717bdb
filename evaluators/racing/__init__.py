"""Races a child against its parent on as few dev tasks as it takes to compare them."""
