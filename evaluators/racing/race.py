"""Races a child against its parent on shared dev tasks, until it is clear which is better."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from archive.records import Pairing
from evaluators.arena import Arena
from evaluators.racing.forecast import Belief, Forecast

# For a child that took no more than this many episodes' worth to make. A dearer one gets longer.
CHEAP = 20
_FIRST_BATCH, _GROWTH, MOST_TASKS = 8, 1.4, 64
_GIVE_UP = 0.45  # of the upside that it had before the race


@dataclass(frozen=True)
class RaceRules:
    # How probable a gain has to be for the race to stop early. A wrong call costs little: a loser
    # stays in the archive, and a winner is confirmed on all of dev.
    confidence: float = 0.74
    flip_preference: float = 8.0  # for tasks whose result is likely to flip; 0 draws them evenly


@dataclass(frozen=True)
class RaceResult:
    gain: float  # on the whole of dev, estimated where the two have not both run all of it
    dropped: bool


def whole_dev(arena: Arena, child: Pairing, parent: Pairing) -> RaceResult:
    gaps = arena.run_dev(child) - arena.run_dev(parent)
    return RaceResult(float(np.nan_to_num(gaps).sum() / max((~np.isnan(gaps)).sum(), 1)), False)


def race(
    arena: Arena,
    child: Pairing,
    parent: Pairing,
    relatives: dict[Pairing, float],
    worth: float,
    random: Random,
    rules: RaceRules,
) -> RaceResult:
    """`worth` is what the child took to make, in episodes."""
    rows = np.array([arena.dev_scores(one) for one in relatives]).reshape(-1, arena.dev_size)
    forecast = Forecast(rows, np.array(list(relatives.values())))

    def belief() -> Belief:
        return forecast.belief(arena.dev_scores(parent), arena.dev_scores(child))

    patience = math.sqrt(max(worth / CHEAP, 1))
    unraced = forecast.belief(arena.dev_scores(parent), np.full(arena.dev_size, np.nan))
    order = forecast.order(arena.dev_scores(parent), rules.flip_preference, random)
    size = _FIRST_BATCH * patience
    while True:
        tasks = order[: max(round(size), arena.smallest_batch)]
        if len(tasks) == arena.dev_size:
            return whole_dev(arena, child, parent)
        for pairing in (child, parent):
            arena.run_dev(pairing, tasks)
        now = belief()
        ahead = np.nansum(arena.dev_scores(child) - arena.dev_scores(parent)) > 0
        if ahead and now.better > 1 - (1 - rules.confidence) / patience:
            return RaceResult(now.gain, False)
        if now.upside < _GIVE_UP / patience * unraced.upside:
            return RaceResult(min(now.gain, 0.0), True)
        if len(tasks) >= MOST_TASKS * patience:
            return RaceResult(now.gain if ahead else min(now.gain, 0.0), False)
        size = max(len(tasks) * _GROWTH, len(tasks) + max(arena.smallest_batch, 4))
