"""Random numbers that a resumed run draws again exactly."""

from random import Random


def seeded_random(seed: int, purpose: str, number: int) -> Random:
    """Return a new generator for one decision, so that it does not depend on earlier draws."""
    return Random(f"{seed}/{purpose}/{number}")
