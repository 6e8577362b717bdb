"""Estimates a child's gain on the whole of dev from the tasks that it has run so far.

Related pairings show how easily each task turns from the parent's result. The child is taken to
change all of those odds by two amounts: how much it stirs things up, and how far in its own favour.
Both are inferred from the tasks that did turn, and each task not yet run counts for what it is then
expected to do. So running the likeliest to turn first speeds the estimate up, and does not inflate
it as it would a plain mean.
"""

import itertools
from dataclasses import dataclass
from random import Random

import numpy as np

from evaluators.stats import Array

# In log odds. Most edits do little and more harm than help, but a few do a great deal.
_TILTS, _STIRS = (grid.ravel() for grid in np.meshgrid(np.linspace(-5, 5, 31), [-3, -1, 0, 1, 2]))
_LOG_PRIOR = -2.5 * np.log1p(((_TILTS + 0.2) / 0.43) ** 2 / 4) - np.abs(_STIRS) * 1.2
_USUAL_TURN, _USUAL_WEIGHT = 0.08, 4.0  # the chance that a task turns, and as how many relatives
# Relatives are mostly worse than the parent, so they overstate losses. This much of that is undone.
_BALANCE = 0.6
_UNRUN = 0.7  # the worth of a task that the parent has to run too


@dataclass(frozen=True)
class Belief:
    gains: Array
    chances: Array

    @property
    def gain(self) -> float:
        return float(self.chances @ self.gains)

    @property
    def better(self) -> float:
        return float(self.chances @ (self.gains > 0))

    @property
    def upside(self) -> float:
        """The gain to be expected, if the child need be kept only when it does gain."""
        return float(self.chances @ np.maximum(self.gains, 0))


def _tilted(expected: Array, room: Array, odds: Array) -> Array:
    share = np.clip(expected / np.maximum(room, 1e-9), 1e-6, 0.95)
    return share * odds / (1 - share + share * odds)


class Forecast:
    def __init__(self, relatives: Array, weights: Array) -> None:
        """A row of scores for each relative, and how much each has to say about the parent."""
        self._relatives, self._weights = relatives, weights
        self._seen = weights @ ~np.isnan(relatives)
        self._usual = (weights @ np.nan_to_num(relatives) + 0.25) / (self._seen + 0.5)

    def _turns(self, parent: Array) -> tuple[Array, Array, Array]:
        """The parent's score or a guess at it, and what a child like it would win and lose."""
        known = ~np.isnan(parent)
        level = np.where(known, parent, self._usual)

        def expected(start: Array, towards: int) -> Array:
            moves = np.maximum(np.nan_to_num(towards * (self._relatives - start)), 0)
            usual = _USUAL_WEIGHT * _USUAL_TURN * (1 - start if towards > 0 else start)
            return (usual + self._weights @ moves) / (_USUAL_WEIGHT + self._seen)

        wins = expected(np.where(known, parent, 0.0), 1) * np.where(known, 1, 1 - level)
        losses = expected(np.where(known, parent, 1.0), -1) * np.where(known, 1, level)
        return level, wins, losses

    def order(self, parent: Array, preference: float, random: Random) -> list[int]:
        """All positions: in turn, one that the child could win and one that it could lose."""
        _, *sides = self._turns(parent)
        luck = np.random.default_rng(random.getrandbits(64)).gumbel(size=len(parent))
        price = np.where(np.isnan(parent), _UNRUN, 1)
        orders = [np.argsort(-preference * np.log(s * price + 1e-9) - luck).tolist() for s in sides]
        return list(dict.fromkeys(itertools.chain(*zip(*orders, strict=True))))

    def belief(self, parent: Array, child: Array) -> Belief:
        level, wins, losses = self._turns(parent)
        balance = _BALANCE / 2 * np.log((losses.sum() + 1) / (wins.sum() + 1))
        gaps = child - parent
        ran = ~np.isnan(gaps)
        # Scores that move by fractions say as much, in small steps, as those that flip.
        step = (gaps[ran] @ gaps[ran] + 0.01) / (np.abs(gaps[ran]).sum() + 0.01)
        fit, gains = _LOG_PRIOR.copy(), np.full(len(_TILTS), gaps[ran].sum())
        for sign, expected, room in ((1, wins, 1 - level), (-1, losses, level)):
            share = _tilted(expected, room, np.exp(_STIRS + sign * (_TILTS + balance))[:, None])
            moved = np.maximum(sign * gaps[ran], 0)
            scale = np.minimum(room[ran], step)
            turned = np.minimum(moved, scale) / step
            fit += np.log(share[:, ran]) @ turned + np.log1p(-share[:, ran]) @ (
                scale / step - turned
            )
            gains += sign * share[:, ~ran] @ np.minimum(room[~ran], step)
        chances = np.exp(fit - fit.max())
        return Belief(gains / len(gaps), chances / chances.sum())
