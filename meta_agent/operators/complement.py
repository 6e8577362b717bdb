"""Measures how far two pairings solve different dev tasks."""

import numpy as np

from archive.records import Attempt
from meta_agent.search import Search


def complement(search: Search, parent: Attempt, other: Attempt) -> float:
    """What the other is known to add to the parent's score, if the better one always answered."""
    gaps = search.arena.dev_scores(other.child) - search.arena.dev_scores(parent.child)
    return float(np.nansum(np.maximum(gaps, 0))) / len(gaps)
