"""Runs each episode's harness in a fresh, confined process."""
