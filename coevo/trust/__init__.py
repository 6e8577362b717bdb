"""Decides whether coevo may act on the campaign that a run folder has stored."""
