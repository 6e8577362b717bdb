"""Runs HomeBench: smart-home instructions, some of which the home cannot carry out."""
