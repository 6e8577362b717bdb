"""Compares short texts by their words."""

import math
import re
from collections import Counter
from collections.abc import Sequence


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]+", text.casefold()))


def likenesses(text: str, others: Sequence[str]) -> list[float]:
    """Return the text's similarity to each of the others, from 0 to 1.

    Rare words count for more.
    """
    bags = [words(other) for other in others]
    counts, own = Counter(word for bag in bags for word in bag), words(text)

    def weight(bag: set[str]) -> float:
        return math.fsum(math.log(1 + len(bags) / counts[word]) for word in bag if word in counts)

    return [weight(own & bag) / (weight(own | bag) or 1) for bag in bags]
