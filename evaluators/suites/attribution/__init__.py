"""Asks which agent made a team's decisive mistake, and at which step (failure attribution)."""
