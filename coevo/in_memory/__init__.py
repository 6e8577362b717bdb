"""Turns a campaign that is given as a dict, with its rows and functions, into one that can run."""
