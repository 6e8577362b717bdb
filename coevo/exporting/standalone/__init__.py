"""Runs an exported agent. It needs neither coevo nor the run folder."""
