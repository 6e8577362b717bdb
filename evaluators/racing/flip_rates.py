"""Estimates how easily the parent's result on each dev task flips, from its relatives' results.

As in item response theory, the parent has an unknown *margin* on each task, and solves the task if
that is positive. An edit moves every margin a little, so it flips the tasks whose margin is near
zero. A relative's margins are the parent's plus noise, which grows with the number of edits between
them. So a task that close relatives disagree on is near zero, and one that all solve is not.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evaluators.stats import Array

# Margins are in standard deviations of the tasks' difficulty.
_MARGINS = (np.arange(32) - 15.5) * 0.16
_EDIT_NOISE = 0.15
_RELATIVE_NOISE, _NOISE_GROWTH = 0.2, 0.35  # at one edit's distance, and as a power of the distance
_USUAL_LEAD, _MARGIN_PER_SCORE = 0.1, 2.5
_FLUKE = 0.01  # the chance of a result that no margin explains
_PROBIT = 1.7  # A logistic curve of this slope is close to the normal distribution.


@dataclass(frozen=True)
class Relative:
    """Describes another scored pairing, as seen from the parent."""

    scores: Array  # by position in dev, with NaN where there is none
    distance: int  # the number of edits between the two
    lead: float  # its estimated dev score, minus the parent's


@dataclass(frozen=True)
class FlipRates:
    """Holds three probabilities for each dev task."""

    solved: Array  # that the parent solves it
    won: Array  # that a typical child solves it, if the parent does not
    lost: Array  # that a typical child fails it, if the parent solves it


def _chance_of_solving(margins: Array, noise: Array | float) -> Array:
    return _FLUKE / 2 + (1 - _FLUKE) / (1 + np.exp(-_PROBIT * margins / noise))


def flip_rates(parent_score: float, relatives: Sequence[Relative], dev_size: int) -> FlipRates:
    score = min(max(parent_score, 0.05), 0.95)
    typical_margin = np.log(score / (1 - score)) / _PROBIT
    log_posterior = np.tile(-((_MARGINS - typical_margin) ** 2) / 2, (dev_size, 1))
    if relatives:
        scores = np.array([relative.scores for relative in relatives]).T
        leads = np.array([[relative.lead] for relative in relatives])
        distances = np.array([[max(relative.distance, 1)] for relative in relatives])
        noise = _RELATIVE_NOISE * distances**_NOISE_GROWTH
        # A relative with a very different score is a different agent, however few edits away.
        large = np.sign(leads) * np.maximum(np.abs(leads) - _USUAL_LEAD, 0)
        shifts = leads + _MARGIN_PER_SCORE * large
        chances = _chance_of_solving(_MARGINS + shifts, np.hypot(noise, _MARGIN_PER_SCORE * large))
        log_posterior += np.nan_to_num(scores) @ np.log(chances)
        log_posterior += np.nan_to_num(1 - scores) @ np.log1p(-chances)
    # The small constant leaves some weight on each side of zero, whatever the relatives did.
    posterior = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True)) + 1e-30
    above, below = posterior * (_MARGINS > 0), posterior * (_MARGINS < 0)
    child_solves = _chance_of_solving(_MARGINS, _EDIT_NOISE)
    return FlipRates(
        solved=above.sum(axis=1) / posterior.sum(axis=1),
        won=below @ child_solves / below.sum(axis=1),
        lost=above @ (1 - child_solves) / above.sum(axis=1),
    )
