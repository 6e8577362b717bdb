"""Races a child against its parent on shared dev tasks, with early stopping.

Scoring every candidate on all of dev would spend most of the budget on children that are no better
than their parents. A race spends less:

1. Order the dev tasks so that those whose result is most likely to flip come first.
2. Run the child and the parent on the first few.
3. Update the posterior over the child's gain on all of dev (see `forecast.py`).
4. Stop if the child is probably better, if little gain can still be expected of it, or if the task
   limit is reached. Otherwise take more tasks, and go back to step 2.

A child that was expensive to make, such as a trained checkpoint, gets a longer and stricter race.
"""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from archive.records import Pairing
from evaluators.arena import Arena
from evaluators.racing.forecast import Forecast

# A child that cost at most this many episodes to make gets the shortest race. The limits below are
# for such a child, and `race` scales them for a more expensive one.
CHEAP_CHILD_EPISODES = 20
_FIRST_BATCH = 8  # tasks
MOST_TASKS = 64
_GROWTH = 1.4  # the factor by which the number of tasks grows after each batch
_SMALLEST_INCREASE = 4  # tasks
# A child is dropped once its expected improvement is below this share of what it was at the start.
_DROP_BELOW = 0.45


@dataclass(frozen=True)
class RaceRules:
    """Sets when a race stops early, and how it orders its tasks."""

    # How probable a gain has to be for the race to stop early. A wrong decision costs little: a
    # loser stays in the archive, and a winner is confirmed on all of dev.
    confidence: float = 0.74
    flip_preference: float = 8.0  # for tasks whose result is likely to flip; 0 draws them evenly


@dataclass(frozen=True)
class RaceResult:
    """Says how a child compares with its parent."""

    gain: float  # in mean dev score; an estimate, unless both have run all of dev
    dropped: bool  # whether the race stopped early because the child was unpromising


def whole_dev(arena: Arena, child: Pairing, parent: Pairing) -> RaceResult:
    """Run both pairings on all of dev, and compare them on the tasks where both have a score."""
    differences = arena.run_dev(child) - arena.run_dev(parent)
    compared = (~np.isnan(differences)).sum()
    return RaceResult(float(np.nan_to_num(differences).sum() / max(compared, 1)), dropped=False)


def race(
    arena: Arena,
    child: Pairing,
    parent: Pairing,
    relatives: dict[Pairing, float],
    cost_to_make: float,
    random: Random,
    rules: RaceRules,
) -> RaceResult:
    """Compare the child with its parent on more and more dev tasks, until a stopping rule applies.

    `relatives` maps other scored pairings to weights. Their results show which tasks flip easily.
    `cost_to_make` is what the child cost to propose or train, in episodes.
    """
    relative_scores = np.array([arena.dev_scores(relative) for relative in relatives])
    forecast = Forecast(
        relative_scores.reshape(-1, arena.dev_size), np.array(list(relatives.values()))
    )
    no_scores = np.full(arena.dev_size, np.nan)
    prior = forecast.posterior(arena.dev_scores(parent), no_scores)
    order = forecast.task_order(arena.dev_scores(parent), rules.flip_preference, random)

    # A wrong decision wastes what the child cost, so an expensive child is given more evidence.
    scale = math.sqrt(max(cost_to_make / CHEAP_CHILD_EPISODES, 1))
    accept_above = 1 - (1 - rules.confidence) / scale
    drop_below = _DROP_BELOW / scale * prior.expected_improvement
    task_limit = MOST_TASKS * scale

    size = _FIRST_BATCH * scale
    while True:
        tasks = order[: max(round(size), arena.smallest_batch)]
        if len(tasks) == arena.dev_size:
            return whole_dev(arena, child, parent)
        for pairing in (child, parent):
            arena.run_dev(pairing, tasks)  # Only the tasks that it has not run yet cost anything.
        parent_scores, child_scores = arena.dev_scores(parent), arena.dev_scores(child)
        posterior = forecast.posterior(parent_scores, child_scores)

        # The forecast alone never makes a winner: the child must also lead on the tasks run so far.
        is_ahead = np.nansum(child_scores - parent_scores) > 0
        gain = posterior.expected_gain
        if is_ahead and posterior.probability_of_gain > accept_above:
            return RaceResult(gain, dropped=False)
        if posterior.expected_improvement < drop_below:
            return RaceResult(min(gain, 0.0), dropped=True)
        if len(tasks) >= task_limit:
            return RaceResult(gain if is_ahead else min(gain, 0.0), dropped=False)
        size = max(len(tasks) * _GROWTH, len(tasks) + max(arena.smallest_batch, _SMALLEST_INCREASE))
