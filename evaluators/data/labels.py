"""Tells a closed set of labels from free text."""

from collections import Counter
from collections.abc import Sequence

_MOST_LABELS = 300


def closed_set(values: Sequence[str]) -> list[str] | None:
    """The distinct values, if a new draw is unlikely to be outside them.

    The share of values that were seen only once estimates that chance (Good-Turing).
    """
    counts = Counter(values)
    once = sum(count == 1 for count in counts.values())
    if not values or len(counts) > _MOST_LABELS or once > 0.05 * len(values):
        return None
    return sorted(counts)
