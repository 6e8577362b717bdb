"""Estimates a child's gain on all of dev from the tasks that it has run so far.

A task *flips* when the child's result differs from the parent's: a win if the child does better,
and a loss if it does worse. The estimate is Bayesian:

1. Each task has a base probability of a win and of a loss (see `flip_rates.py`).
2. The child shifts the log odds of all those flips by two unknown amounts. Its *volatility* makes
   both wins and losses more likely. Its *advantage* makes wins more likely and losses less so.
3. A prior over a grid of (advantage, volatility) pairs is multiplied by the likelihood of the flips
   seen so far, which gives the posterior. Earlier races of the same edit count too, but for less.
4. At each grid point, the gain is the difference seen so far plus the expected flips of the tasks
   that have not been run.

Running first the tasks that are most likely to flip therefore speeds the estimate up, and does not
inflate it as it would a plain mean.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from evaluators.racing.flip_rates import FlipRates
from evaluators.stats import Array

# Each point of the grid is one hypothesis about the child. Both values are in log odds.
_ADVANTAGES, _VOLATILITIES = (
    axis.ravel() for axis in np.meshgrid(np.linspace(-5, 5, 31), [-3, -1, 0, 1, 2])
)
# Most edits do little, and more harm than help, but a few do a great deal. So the prior on the
# advantage is a Student's t with 4 degrees of freedom, centred just below zero. The prior on the
# volatility is a Laplace distribution.
_ADVANTAGE_CENTRE, _ADVANTAGE_SCALE, _VOLATILITY_RATE = -0.2, 0.43, 2.0
_LOG_PRIOR = (
    -2.5 * np.log1p(((_ADVANTAGES - _ADVANTAGE_CENTRE) / _ADVANTAGE_SCALE) ** 2 / 4)
    - np.abs(_VOLATILITIES) * _VOLATILITY_RATE
)
# A pairing that solves most tasks has more to lose than to win, and the base rates overstate that.
# This share of the imbalance is removed.
_LOSS_BIAS_CORRECTION = 0.6
_UNRUN_PRIORITY = 0.5  # A task that the parent has to run too costs more, so it is picked later.
# An earlier race had another parent, so its tasks count for less. It ran those that flip easily.
_EARLIER_RACE_WEIGHT, _EARLIER_FLIP_ODDS = 0.35, 0.14

Comparison = tuple[Array, Array]  # the scores without an edit, and with it


@dataclass(frozen=True)
class Posterior:
    """Holds a probability distribution over the child's gain in mean dev score."""

    gains: Array  # one for each grid point
    probabilities: Array
    flip_size: float  # 1 for pass-or-fail scores, and otherwise the size of a typical change

    @property
    def expected_gain(self) -> float:
        return float(self.probabilities @ self.gains)

    @property
    def standard_deviation(self) -> float:
        return float(np.sqrt(self.probabilities @ (self.gains - self.expected_gain) ** 2))

    @property
    def probability_of_gain(self) -> float:
        return float(self.probabilities @ (self.gains > 0))

    @property
    def expected_improvement(self) -> float:
        """Return the mean of max(gain, 0) in flips, since a worse child need not be kept."""
        return float(self.probabilities @ np.maximum(self.gains, 0)) / self.flip_size


def _log_likelihood(before: Array, after: Array) -> Array:
    """Return how well each grid point explains an earlier comparison."""
    ran = ~np.isnan(after - before)
    changes, total = (after - before)[ran], np.zeros(len(_ADVANTAGES))
    for direction, room in ((1, 1 - before[ran]), (-1, before[ran])):
        odds = _EARLIER_FLIP_ODDS * np.exp(_VOLATILITIES + direction * _ADVANTAGES)
        flips = np.maximum(direction * changes, 0).sum()
        total += flips * np.log(odds) - room.sum() * np.log1p(odds)
    return total


class Forecast:
    """Predicts which dev tasks a child will flip, and what it will gain over its parent.

    Every array of scores is indexed by position in dev, with NaN where there is no score.
    """

    def __init__(self, rates: FlipRates, earlier: Sequence[Comparison] = ()) -> None:
        self._rates = rates
        evidence = sum(_log_likelihood(*comparison) for comparison in earlier)
        self._log_prior = _LOG_PRIOR + _EARLIER_RACE_WEIGHT * evidence

    def _base_rates(self, parent: Array) -> tuple[Array, Array, Array]:
        """Return for each task the parent's score, and a typical child's expected win and loss.

        Where the parent has no score, its chance of solving the task stands in for it.
        """
        scores = np.where(np.isnan(parent), self._rates.solved, parent)
        return scores, self._rates.won * (1 - scores), self._rates.lost * scores

    def task_order(self, parent: Array, flip_preference: float, random: Random) -> list[int]:
        """Return all positions in dev, alternating between likely wins and likely losses.

        Sorting with Gumbel noise samples the tasks without replacement, in proportion to their
        expected flip raised to the power `flip_preference`.
        """
        _, wins, losses = self._base_rates(parent)
        noise = np.random.default_rng(random.getrandbits(64)).gumbel(size=len(parent))
        priority = np.where(np.isnan(parent), _UNRUN_PRIORITY, 1)
        orders = [
            np.argsort(-flip_preference * np.log(flips * priority + 1e-9) - noise).tolist()
            for flips in (wins, losses)
        ]
        alternating = itertools.chain(*zip(*orders, strict=True))
        return list(dict.fromkeys(alternating))

    def posterior(self, parent: Array, child: Array) -> Posterior:
        """Return the distribution of the child's gain, given the tasks that both have run."""
        parent_scores, wins, losses = self._base_rates(parent)
        correction = _LOSS_BIAS_CORRECTION / 2 * np.log((losses.sum() + 1) / (wins.sum() + 1))
        differences = child - parent
        ran = ~np.isnan(differences)
        observed = differences[ran]
        # This is 1 for pass-or-fail scores. With fractional scores it is the size of a typical
        # change, so that small, steady changes count as evidence just as whole flips do.
        flip_size = (observed @ observed + 0.01) / (np.abs(observed).sum() + 0.01)

        log_posterior = self._log_prior.copy()
        total_gains = np.full(len(_ADVANTAGES), observed.sum())
        for direction, base, room in (
            (1, self._rates.won, 1 - parent_scores),
            (-1, self._rates.lost, parent_scores),
        ):
            odds_ratios = np.exp(_VOLATILITIES + direction * (_ADVANTAGES + correction))
            odds = np.outer(odds_ratios, base / (1 - base))
            probabilities = odds / (1 + odds)  # of a flip in this direction, by grid point and task

            # Each task that was run is a Bernoulli trial, or a fraction of one.
            possible = np.minimum(room[ran], flip_size)
            flipped = np.minimum(np.maximum(direction * observed, 0), possible) / flip_size
            unflipped = possible / flip_size - flipped
            on_run_tasks = probabilities[:, ran]
            log_posterior += np.log(on_run_tasks) @ flipped + np.log1p(-on_run_tasks) @ unflipped

            # Each of the other tasks counts for what it is expected to do.
            total_gains += direction * probabilities[:, ~ran] @ np.minimum(room[~ran], flip_size)
        unnormalised = np.exp(log_posterior - log_posterior.max())
        gains = total_gains / len(differences)
        return Posterior(gains, unnormalised / unnormalised.sum(), float(flip_size))
