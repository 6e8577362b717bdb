"""The statistics of the report: 95% intervals, and the gain that a test is large enough to show.

Tasks of one group are treated as a cluster.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from archive.results import Estimate

Array = NDArray[np.float64]  # Scores are by position in dev, with NaN where there is none.


def standard_error(values: Sequence[float], groups: Sequence[Hashable]) -> float:
    """Of the mean. Tasks of one group may err together, so their residuals are summed first. A
    large group pulls the mean towards itself, and its residual is scaled up for that (CR2)."""
    mean, sizes = fmean(values), Counter(groups)
    if len(sizes) < 2:
        return math.inf
    residuals: dict[Hashable, float] = defaultdict(float)
    for value, group in zip(values, groups, strict=True):
        residuals[group] += value - mean
    squares = (r * r / (1 - sizes[group] / len(values)) for group, r in residuals.items())
    return math.sqrt(sum(squares)) / len(values)


def _effective(groups: Sequence[Hashable]) -> float:
    """How many groups of equal size these amount to."""
    return len(groups) ** 2 / sum(size * size for size in Counter(groups).values())


def _critical(groups: Sequence[Hashable]) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(_effective(groups) - 1, 1), 0.975))


def score_interval(scores: Sequence[float], groups: Sequence[Hashable]) -> Estimate:
    """Wilson's interval, at the number of independent tasks that the groups amount to."""
    mean, error = fmean(scores), standard_error(scores, groups)
    if 1e-9 < error < math.inf:
        n = min(len(scores), mean * (1 - mean) / error**2 + 1)
    else:
        n = _effective(groups)
    z = _critical(groups)
    centre = (mean + z * z / (2 * n)) / (1 + z * z / n)
    half = z * math.sqrt(mean * (1 - mean) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return Estimate(
        value=mean, low=max(0.0, min(mean, centre - half)), high=min(1.0, max(mean, centre + half))
    )


def difference_interval(
    differences: Sequence[float], groups: Sequence[Hashable], bound: float = 1.0
) -> Estimate:
    """A t interval after adding one group won and one lost, as Bonett and Price do for paired
    proportions. Without them, a few tasks that all agree would give an interval of no width."""
    size = round(len(groups) / _effective(groups))
    padded = [*differences, *[1.0] * size, *[-1.0] * size]
    padded_groups = [*groups, *[object()] * size, *[object()] * size]
    mean, centre = fmean(differences), fmean(padded)
    half = _critical(groups) * standard_error(padded, padded_groups)
    return Estimate(
        value=mean,
        low=max(-bound, min(mean, centre - half)),
        high=min(bound, max(mean, centre + half)),
    )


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
