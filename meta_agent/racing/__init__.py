"""Scores children on dev: a race against the parent, and then confirmation of the leaders."""
