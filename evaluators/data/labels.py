"""Tells a closed set of labels from free text."""

from collections import Counter
from collections.abc import Sequence

_MOST_LABELS = 300


def closed_set(values: Sequence[str]) -> list[str] | None:
    """Return the distinct values if a new value is unlikely to be outside them, or else None.

    The share of values that were seen only once estimates that chance (Good-Turing).
    """
    counts = Counter(values)
    seen_once = sum(count == 1 for count in counts.values())
    if not values or len(counts) > _MOST_LABELS or seen_once > 0.05 * len(values):
        return None
    return sorted(counts)
