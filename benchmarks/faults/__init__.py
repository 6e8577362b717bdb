"""Kills, outages and a long night, against a mock provider that keeps its own count."""
