"""Turns train tasks into training rows: rollouts, then a filter, then an objective."""
