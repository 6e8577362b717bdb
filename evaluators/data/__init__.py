"""Splits the tasks into train, dev and test, and keeps the three apart."""
