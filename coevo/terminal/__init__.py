"""Defines the command line, and formats what its commands print."""
