"""Chooses a parent from the whole archive."""

import math
from collections import Counter
from random import Random

from archive.records import Attempt

_SHARPNESS = 0.03  # a parent this far behind the leader is e times less likely
_ANYONE = 0.05  # the share of choices that ignore scores


def standings(attempts: list[Attempt]) -> dict[str, float]:
    """A comparable score for each attempt that reached dev.

    One that was raced out saw only some tasks, so it is placed by its gap to its parent on those.
    """
    scores: dict[str, float] = {}
    for attempt in attempts:
        if attempt.complete:
            scores[attempt.id] = attempt.dev_score or 0.0
        elif attempt.outcome == "raced_out":
            scores[attempt.id] = scores[attempt.parents[0]] + (attempt.dev_gain or 0.0)
    return scores


def pick_parent(candidates: list[Attempt], attempts: list[Attempt], random: Random) -> Attempt:
    if random.random() < _ANYONE:
        return random.choice(candidates)
    scores = standings(attempts)
    best = max(scores[candidate.id] for candidate in candidates)
    let_down = Counter(a.parents[0] for a in attempts if a.parents and a.outcome != "improved")
    weights = [
        math.exp((scores[candidate.id] - best) / _SHARPNESS) / (1 + let_down[candidate.id])
        for candidate in candidates
    ]
    return random.choices(candidates, weights)[0]
