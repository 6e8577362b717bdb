"""Measures how far two pairings solve different dev tasks."""

from archive.records import Attempt
from meta_agent.search import Search


def complement(search: Search, parent: Attempt, other: Attempt) -> float:
    """The score that the other would add to the parent's, if the better of the two always won."""
    ours, theirs = search.arena.dev_scores(parent.child), search.arena.dev_scores(other.child)
    pairs = zip(ours, theirs, strict=True)
    return sum(max(b - a, 0.0) for a, b in pairs if a is not None and b is not None) / len(ours)
