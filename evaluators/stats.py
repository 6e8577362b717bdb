"""Computes 95% confidence intervals, and the smallest gain that a test can detect.

Tasks of one group may succeed or fail together, so each group is treated as a cluster.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from archive.results import Estimate

Array = NDArray[np.float64]  # Scores are by position in dev, with NaN where there is none.

POWER = 0.8  # A gain is detectable if the test shows it with this probability.
LOSS_RATE = 0.05  # the share of tasks that a better agent is assumed to lose all the same
_POWER_TRIALS = 200


def standard_error(values: Sequence[float], groups: Sequence[Hashable]) -> float:
    """Return the cluster-robust (CR2) standard error of the mean.

    Residuals are summed within each group first. A large group pulls the mean towards itself, so
    its residual is scaled up to make up for that.
    """
    mean, sizes = fmean(values), Counter(groups)
    if len(sizes) < 2:
        return math.inf
    residuals: dict[Hashable, float] = defaultdict(float)
    for value, group in zip(values, groups, strict=True):
        residuals[group] += value - mean
    squares = (r * r / (1 - sizes[group] / len(values)) for group, r in residuals.items())
    return math.sqrt(sum(squares)) / len(values)


def _effective_groups(groups: Sequence[Hashable]) -> float:
    """Return how many groups of equal size these amount to (Kish's effective sample size)."""
    return len(groups) ** 2 / sum(size * size for size in Counter(groups).values())


def _critical_t(groups: Sequence[Hashable]) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(_effective_groups(groups) - 1, 1), 0.975))


def score_interval(scores: Sequence[float], groups: Sequence[Hashable]) -> Estimate:
    """Return Wilson's interval for the mean score, at the groups' effective sample size."""
    mean, error = fmean(scores), standard_error(scores, groups)
    if 1e-9 < error < math.inf:
        n = min(len(scores), mean * (1 - mean) / error**2 + 1)
    else:
        n = _effective_groups(groups)
    z = _critical_t(groups)
    centre = (mean + z * z / (2 * n)) / (1 + z * z / n)
    half_width = z * math.sqrt(mean * (1 - mean) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return Estimate(
        value=mean,
        low=max(0.0, min(mean, centre - half_width)),
        high=min(1.0, max(mean, centre + half_width)),
    )


def difference_interval(
    differences: Sequence[float], groups: Sequence[Hashable], bound: float = 1.0
) -> Estimate:
    """Return a t interval for the mean of paired differences, clipped to plus or minus `bound`.

    One group won and one group lost are added first, as Bonett and Price do for paired proportions.
    Without them, a few tasks that all agree would give an interval of no width.
    """
    size = round(len(groups) / _effective_groups(groups))
    padded = [*differences, *[1.0] * size, *[-1.0] * size]
    padded_groups = [*groups, *[object()] * size, *[object()] * size]
    mean, centre = fmean(differences), fmean(padded)
    half_width = _critical_t(groups) * standard_error(padded, padded_groups)
    return Estimate(
        value=mean,
        low=max(-bound, min(mean, centre - half_width)),
        high=min(bound, max(mean, centre + half_width)),
    )


def _power(gain: float, groups: Sequence[Hashable], units: list[int]) -> float:
    """Estimate by simulation how often a true gain gives an interval that is above zero.

    Tasks with the same number in `units` are won or lost together.
    """
    draws = np.random.default_rng(0).random((_POWER_TRIALS, max(units) + 1))[:, units]
    differences = (draws < gain + LOSS_RATE).astype(float) - (draws > 1 - LOSS_RATE)
    return fmean(difference_interval(row, groups).low > 0 for row in differences.tolist())


def detectable_gain(groups: Sequence[Hashable], *, together: bool) -> float | None:
    """Return the smallest gain, to a whole point, that the test detects with probability `POWER`.

    Return None if no gain is large enough. `together` assumes that the tasks of a group are all won
    or lost as one.
    """
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    units = [numbers[group] for group in groups] if together else list(range(len(groups)))
    low, high = 0, round(100 * (1 - 2 * LOSS_RATE))
    if _power(high / 100, groups, units) < POWER:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        if _power(middle / 100, groups, units) >= POWER:
            high = middle
        else:
            low = middle
    return high / 100
