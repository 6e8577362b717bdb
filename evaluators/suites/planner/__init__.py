"""Simulates a phone in code, and generates tasks that are scored on the state they leave it in."""
