"""Scores answers, and checks the scorers and what they reward."""
