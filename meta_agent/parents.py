"""Chooses a parent from the whole archive."""

import math
from random import Random

from archive.records import Attempt
from meta_agent.operators.complement import complement
from meta_agent.search import Search

_FAVOURITE = 0.85  # the share of choices that go to the best, while its children still succeed
_STALL = 25  # failed children that halve that share
_SHARPNESS = 0.02  # a parent this far behind is e times less likely
_RARE_WINS = 0.25  # credit for the score that it would add to the best one's
_DESCENDANTS = 0.25  # credit for how far its best descendant has got
_EXPANSION = 1.0
_CONSIDERED = 30


def pick_parent(search: Search, random: Random) -> Attempt:
    standings, let_down = search.standings, search.population.let_down
    best, near = standings.ranked[0], standings.ranked[:_CONSIDERED]
    if random.random() < _FAVOURITE / (1 + len(let_down[best.id]) / _STALL):
        return best
    scores, reach = standings.credited, standings.best_descendants
    merits = [
        scores[one.id]
        + _RARE_WINS * complement(search, best, one)
        + _DESCENDANTS * (reach[one.id] - scores[one.id])
        for one in near
    ]
    weights = [
        math.exp((merit - max(merits)) / _SHARPNESS) / (1 + len(let_down[one.id])) ** _EXPANSION
        for merit, one in zip(merits, near, strict=True)
    ]
    return random.choices(near, weights)[0]
