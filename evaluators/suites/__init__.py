"""Holds the built-in suites, and the suite that runs a user's own file."""
