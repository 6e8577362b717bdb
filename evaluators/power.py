"""How large a gain has to be for a test set to show it."""

from collections.abc import Hashable, Sequence
from statistics import fmean

import numpy as np

from evaluators.intervals import difference_interval

POWER = 0.8
LOST = 0.05  # the share of tasks that a better agent is taken to lose all the same
_TRIALS = 200


def _shown(gain: float, groups: Sequence[Hashable], units: list[int]) -> float:
    draws = np.random.default_rng(0).random((_TRIALS, max(units) + 1))[:, units]
    gaps = (draws < gain + LOST).astype(float) - (draws > 1 - LOST)
    return fmean(difference_interval(row, groups).low > 0 for row in gaps.tolist())


def detectable_gain(groups: Sequence[Hashable], *, together: bool) -> float | None:
    """The least, in whole points, that gets a verdict four times in five. None if none does.

    `together` supposes that the tasks of a group are all won or lost as one.
    """
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    units = [numbers[group] for group in groups] if together else list(range(len(groups)))
    low, high = 0, round(100 * (1 - 2 * LOST))
    if _shown(high / 100, groups, units) < POWER:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (
            (low, middle) if _shown(middle / 100, groups, units) >= POWER else (middle, high)
        )
    return high / 100
