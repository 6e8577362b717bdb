"""Starts child processes, talks to them, and makes sure that they end with the run."""
