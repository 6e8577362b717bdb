"""Chooses a parent from the whole archive."""

import math
from collections import Counter
from random import Random

from archive.records import Attempt
from meta_agent.operators.complement import complement
from meta_agent.search import Search
from meta_agent.standings import standings

_FAVOURITE = 0.85  # the share of choices that go to the best, while its children still succeed
_STALL = 25  # failed children that halve that share
_SHARPNESS = 0.02  # a parent this far behind is e times less likely
_RARE_WINS = 0.25  # credit for the score that it would add to the best one's
_DESCENDANTS = 0.25  # credit for how far its best descendant has got
_EXPANSION = 1.0
_CONSIDERED = 30


def _best_descendants(attempts: list[Attempt], scores: dict[str, float]) -> dict[str, float]:
    best = dict(scores)
    for attempt in reversed(attempts):
        if attempt.id in scores and attempt.parents:
            best[attempt.parents[0]] = max(best[attempt.parents[0]], best[attempt.id])
    return best


def pick_parent(search: Search, candidates: list[Attempt], random: Random) -> Attempt:
    """The candidates come best first."""
    attempts, best = search.store.attempts.all(), candidates[0]
    let_down = Counter(a.parents[0] for a in attempts if a.parents and a.outcome != "improved")
    if random.random() < _FAVOURITE / (1 + let_down[best.id] / _STALL):
        return best
    scores, near = standings(attempts), candidates[:_CONSIDERED]
    reach = _best_descendants(attempts, scores)
    merits = [
        scores[one.id]
        + _RARE_WINS * complement(search, best, one)
        + _DESCENDANTS * (reach[one.id] - scores[one.id])
        for one in near
    ]
    weights = [
        math.exp((merit - max(merits)) / _SHARPNESS) / (1 + let_down[one.id]) ** _EXPANSION
        for merit, one in zip(merits, near, strict=True)
    ]
    return random.choices(near, weights)[0]
