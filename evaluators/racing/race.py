"""Races a child against its parent on shared dev tasks, with early stopping.

Scoring every candidate on all of dev would spend most of the budget on children that are no better
than their parents. A race spends less:

1. Order the dev tasks so that those whose result is most likely to flip come first.
2. Run the child and the parent on the first few.
3. Update the posterior over the child's gain on all of dev (see `forecast.py`).
4. Stop if the child is probably better, if little gain can still be expected of it, or if the task
   limit is reached. Otherwise take more tasks, and go back to step 2.

A race runs nothing itself. It is shown the standing so far, and says which tasks to run next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from evaluators.racing.flip_rates import FlipRates
from evaluators.racing.forecast import Comparison, Forecast
from evaluators.stats import Array

# A child that cost at most this many episodes to make gets the shortest race. The limits below are
# for such a child, and are scaled for a more expensive one, such as a trained checkpoint.
CHEAP_CHILD_EPISODES = 20
FIRST_BATCH = 4  # tasks
MOST_TASKS = 64
_GROWTH = 1.2  # the factor by which the number of tasks grows after each batch
_SMALLEST_INCREASE = 3  # tasks
# A child is dropped once its expected improvement is below this share of a new edit's.
_DROP_BELOW = 0.25
_IDLE_AFTER = 30  # It is also dropped if this many tasks have passed without a flip.
# A winner is ranked by its gain, so one that may have gained a great deal runs until that is known
# to within this. As a parent, it would soon have run those tasks anyway.
_ROUGHEST_GAIN = 0.07
MUCH_MORE = 2.0  # A pairing is much more expensive than another at this many times its tokens.
_NOISE = 1.5  # standard errors; it takes three wins and no loss to lead by more


@dataclass(frozen=True)
class RaceRules:
    """Sets when a race stops early, and how it orders its tasks."""

    # How probable a gain has to be for the race to stop early. A wrong decision costs little: a
    # loser stays in the archive, and a winner is confirmed on all of dev.
    confidence: float = 0.86
    flip_preference: float = 10.0  # for tasks whose result is likely to flip; 0 draws them evenly


@dataclass(frozen=True)
class Standing:
    """Holds what is known so far. Scores are by position in dev, with NaN where there is none."""

    child: Array
    parent: Array
    tried: int = 0  # how many tasks of the race's order both have run
    child_tokens: float = 0.0  # per task
    parent_tokens: float = 0.0


@dataclass(frozen=True)
class RaceResult:
    """Says how a child compares with its parent."""

    gain: float  # in mean dev score; an estimate, unless both have run all of dev
    dropped: bool  # whether the race stopped early because the child was unpromising


def measured_gain(child: Array, parent: Array) -> float:
    """Return the mean difference on the tasks where both have a score."""
    differences = child - parent
    return float(np.nansum(differences) / max((~np.isnan(differences)).sum(), 1))


def leads_by_more_than_noise(first: Array, second: Array) -> bool:
    """Apply a lenient paired test to the tasks where both have a score."""
    differences = first - second
    return bool(np.nansum(differences) > _NOISE * math.sqrt(np.nansum(differences**2)))


class Race:
    """Decides which dev tasks a child and its parent run next, and when they have run enough."""

    def __init__(
        self,
        parent: Array,
        rates: FlipRates,
        earlier: Sequence[Comparison],
        cost_to_make: float,
        random: Random,
        rules: RaceRules,
    ) -> None:
        """`earlier` has other races of the same edit, and `cost_to_make` is in episodes."""
        self._forecast = Forecast(rates, earlier)
        self._order = self._forecast.task_order(parent, rules.flip_preference, random)
        new_edit = Forecast(rates).posterior(parent, np.full(len(parent), np.nan))
        # A wrong decision wastes what the child cost, so an expensive child is given more evidence.
        self._scale = math.sqrt(max(cost_to_make / CHEAP_CHILD_EPISODES, 1))
        self._accept_above = 1 - (1 - rules.confidence) / self._scale
        self._drop_below = _DROP_BELOW / self._scale * new_edit.expected_improvement

    def next_batch(self, standing: Standing, smallest: int = 1) -> list[int]:
        """Return the positions in dev to run next: at least `smallest`, if that many are left."""
        tried = standing.tried
        usual = max(_GROWTH * tried, tried + _SMALLEST_INCREASE, FIRST_BATCH * self._scale)
        end = max(round(usual), tried + smallest)
        # A few more tasks are a small price for a measured score in place of an estimate.
        return self._order[tried : end if end + 2 * FIRST_BATCH < len(self._order) else None]

    def result(self, standing: Standing) -> RaceResult | None:
        """Return the result, or None if the race goes on."""
        child, parent = standing.child, standing.parent
        if standing.tried == len(self._order):
            return RaceResult(measured_gain(child, parent), dropped=False)
        posterior = self._forecast.posterior(parent, child)
        gain = posterior.expected_gain
        # The forecast alone never makes a winner: the child must also lead on the tasks run so far.
        # Nor does it make a loser, since a child that changes nothing has lost nothing.
        lead = np.nansum(child - parent)
        is_ahead, loss = lead > 0, min(gain, 0.0) if lead < 0 else 0.0
        # A much more expensive child has to lead clearly, and a much cheaper one need only tie.
        is_clear = standing.child_tokens <= MUCH_MORE * standing.parent_tokens or (
            leads_by_more_than_noise(child, parent)
        )
        is_much_cheaper = MUCH_MORE * standing.child_tokens < standing.parent_tokens
        may_tie = is_much_cheaper and not leads_by_more_than_noise(parent, child)
        is_better = is_ahead and is_clear and posterior.probability_of_gain > self._accept_above
        if is_better and posterior.standard_deviation < _ROUGHEST_GAIN:
            return RaceResult(gain, dropped=False)
        is_idle = standing.tried >= _IDLE_AFTER * self._scale and not np.nansum(abs(child - parent))
        if (posterior.expected_improvement < self._drop_below or is_idle) and not may_tie:
            return RaceResult(loss, dropped=True)
        if standing.tried >= MOST_TASKS * self._scale:
            return RaceResult(max(gain, 0.0) if is_ahead and is_clear else loss, dropped=False)
        return None
