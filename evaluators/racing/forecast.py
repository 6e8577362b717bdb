"""Estimates a child's gain on all of dev from the tasks that it has run so far.

A task *flips* when the child's result differs from the parent's: a win if the child does better,
and a loss if it does worse. The estimate is Bayesian:

1. Each task has a base probability of a win and of a loss. They come from how often the parent's
   relatives, which are other pairings that have been scored, differ from the parent on that task.
2. The child shifts the log odds of all those flips by two unknown amounts. Its *volatility* makes
   both wins and losses more likely. Its *advantage* makes wins more likely and losses less so.
3. A prior over a grid of (advantage, volatility) pairs is multiplied by the likelihood of the flips
   seen so far, which gives the posterior.
4. At each grid point, the gain is the difference seen so far plus the expected flips of the tasks
   that have not been run.

Running first the tasks that are most likely to flip therefore speeds the estimate up, and does not
inflate it as it would a plain mean.
"""

import itertools
from dataclasses import dataclass
from random import Random

import numpy as np

from evaluators.stats import Array

# Each point of the grid is one hypothesis about the child. Both values are in log odds.
_ADVANTAGES, _VOLATILITIES = (
    axis.ravel() for axis in np.meshgrid(np.linspace(-5, 5, 31), [-3, -1, 0, 1, 2])
)
# Most edits do little, and more harm than help, but a few do a great deal. So the prior on the
# advantage is a Student's t with 4 degrees of freedom, centred just below zero. The prior on the
# volatility is a Laplace distribution.
_ADVANTAGE_CENTRE, _ADVANTAGE_SCALE, _VOLATILITY_RATE = -0.2, 0.43, 1.2
_LOG_PRIOR = (
    -2.5 * np.log1p(((_ADVANTAGES - _ADVANTAGE_CENTRE) / _ADVANTAGE_SCALE) ** 2 / 4)
    - np.abs(_VOLATILITIES) * _VOLATILITY_RATE
)
_DEFAULT_FLIP_PROBABILITY = 0.08  # for a task that no relative has run
_DEFAULT_WEIGHT = 4.0  # That default counts for as much as this many relatives.
# Relatives are mostly worse than the parent, so they overstate losses. This share of that bias is
# removed.
_LOSS_BIAS_CORRECTION = 0.6
_UNRUN_PRIORITY = 0.7  # A task that the parent has to run too costs more, so it is picked later.


@dataclass(frozen=True)
class Posterior:
    """Holds a probability distribution over the child's gain in mean dev score."""

    gains: Array  # one for each grid point
    probabilities: Array

    @property
    def expected_gain(self) -> float:
        return float(self.probabilities @ self.gains)

    @property
    def probability_of_gain(self) -> float:
        return float(self.probabilities @ (self.gains > 0))

    @property
    def expected_improvement(self) -> float:
        """Return the mean of max(gain, 0), since a child that is worse need not be kept."""
        return float(self.probabilities @ np.maximum(self.gains, 0))


def _flip_probabilities(expected_change: Array, room: Array, odds_ratios: Array) -> Array:
    """Return the probability of a flip in one direction, by grid point and task.

    `room` is how far each task's score can move in that direction.
    """
    base = np.clip(expected_change / np.maximum(room, 1e-9), 1e-6, 0.95)
    return base * odds_ratios / (1 - base + base * odds_ratios)


class Forecast:
    """Predicts which dev tasks a child will flip, and what it will gain over its parent.

    Every array of scores is indexed by position in dev, with NaN where there is no score.
    """

    def __init__(self, relative_scores: Array, weights: Array) -> None:
        """Take a row of scores for each relative, and a weight for how relevant each one is."""
        self._relative_scores, self._weights = relative_scores, weights
        self._evidence = weights @ ~np.isnan(relative_scores)  # the weight that has run each task
        totals = weights @ np.nan_to_num(relative_scores)
        self._mean_scores = (totals + 0.25) / (self._evidence + 0.5)  # smoothed towards one half

    def _base_rates(self, parent: Array) -> tuple[Array, Array, Array]:
        """Return for each task the parent's score, and a typical child's expected win and loss.

        Where the parent has no score, the relatives' mean stands in for it.
        """
        known = ~np.isnan(parent)
        scores = np.where(known, parent, self._mean_scores)

        def expected_change(start: Array, direction: int) -> Array:
            changes = np.maximum(np.nan_to_num(direction * (self._relative_scores - start)), 0)
            room = 1 - start if direction > 0 else start
            default = _DEFAULT_WEIGHT * _DEFAULT_FLIP_PROBABILITY * room
            return (default + self._weights @ changes) / (_DEFAULT_WEIGHT + self._evidence)

        # A task that the parent has not run can be won only if the parent fails it, and lost only
        # if the parent solves it.
        wins = expected_change(np.where(known, parent, 0.0), 1) * np.where(known, 1, 1 - scores)
        losses = expected_change(np.where(known, parent, 1.0), -1) * np.where(known, 1, scores)
        return scores, wins, losses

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

        log_posterior = _LOG_PRIOR.copy()
        total_gains = np.full(len(_ADVANTAGES), observed.sum())
        for direction, expected, room in (
            (1, wins, 1 - parent_scores),
            (-1, losses, parent_scores),
        ):
            odds_ratios = np.exp(_VOLATILITIES + direction * (_ADVANTAGES + correction))
            probabilities = _flip_probabilities(expected, room, odds_ratios[:, None])

            # Each task that was run is a Bernoulli trial, or a fraction of one.
            possible = np.minimum(room[ran], flip_size)
            flipped = np.minimum(np.maximum(direction * observed, 0), possible) / flip_size
            unflipped = possible / flip_size - flipped
            on_run_tasks = probabilities[:, ran]
            log_posterior += np.log(on_run_tasks) @ flipped + np.log1p(-on_run_tasks) @ unflipped

            # Each of the other tasks counts for what it is expected to do.
            total_gains += direction * probabilities[:, ~ran] @ np.minimum(room[~ran], flip_size)
        unnormalised = np.exp(log_posterior - log_posterior.max())
        return Posterior(total_gains / len(differences), unnormalised / unnormalised.sum())
