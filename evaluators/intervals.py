"""95% intervals for scores and for paired differences, with tasks clustered by group."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

from archive.results import Estimate


def standard_error(values: Sequence[float], groups: Sequence[Hashable] | None = None) -> float:
    """Of the mean. Tasks of one group may err together, so their residuals are summed first."""
    mean = fmean(values)
    residuals: dict[Hashable, float] = defaultdict(float)
    for value, group in zip(values, groups or range(len(values)), strict=True):
        residuals[group] += value - mean
    count = len(residuals)
    if count < 2:
        return math.inf
    return math.sqrt(count / (count - 1) * sum(r * r for r in residuals.values())) / len(values)


def _critical(groups: Sequence[Hashable]) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(len(set(groups)) - 1, 1), 0.975))


def score_interval(scores: Sequence[float], groups: Sequence[Hashable]) -> Estimate:
    """Wilson's interval, at the number of independent tasks that the groups amount to."""
    mean, error = fmean(scores), standard_error(scores, groups)
    if 1e-9 < error < math.inf:
        n = min(len(scores), mean * (1 - mean) / error**2 + 1)
    else:
        n = len(set(groups))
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
    size = round(len(groups) / len(set(groups)))
    padded = [*differences, *[1.0] * size, *[-1.0] * size]
    padded_groups = [*groups, *[object()] * size, *[object()] * size]
    mean, centre = fmean(differences), fmean(padded)
    half = _critical(groups) * standard_error(padded, padded_groups)
    return Estimate(
        value=mean,
        low=max(-bound, min(mean, centre - half)),
        high=min(bound, max(mean, centre + half)),
    )
