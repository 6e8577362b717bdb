"""Defines the keys of campaign.toml, and reads the file."""
