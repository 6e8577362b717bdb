"""Keeps the population of attempts, ranks it, and chooses parents from it."""
