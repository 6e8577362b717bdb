"""Chooses parents from the archive."""

from collections.abc import Sequence
from random import Random

import numpy as np

from archive.records import Attempt
from evaluators.arena import Arena


def pick_parent(ranked: Sequence[Attempt], top_share: float, random: Random) -> Attempt:
    """Return the top-ranked attempt, or now and then any other, with a chance of about 1/rank."""
    if random.random() < top_share:
        return ranked[0]
    return ranked[int((len(ranked) + 1) ** random.random()) - 1]


def complement(arena: Arena, parent: Attempt, other: Attempt) -> float:
    """Return the share of dev that the other pairing is known to solve and the parent to fail."""
    gaps = arena.dev_scores(other.child) - arena.dev_scores(parent.child)
    return float(np.nansum(np.maximum(gaps, 0))) / len(gaps)
