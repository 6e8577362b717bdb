from random import Random

import numpy as np
import pytest

from archive.records import Pairing
from evaluators.racing.race import RaceRules, race

DEV = 200


class Table:
    """An arena whose pairings are rows of scores."""

    dev_size, smallest_batch = DEV, 1

    def __init__(self, **rows):
        self.rows = {pairing(name): np.array(row, float) for name, row in rows.items()}
        self.ran = {one: np.zeros(DEV, bool) for one in self.rows}

    def run_dev(self, one, positions=None):
        self.ran[one][slice(None) if positions is None else positions] = True
        return self.dev_scores(one)

    def dev_scores(self, one):
        return np.where(self.ran[one], self.rows[one], np.nan)


def pairing(name):
    return Pairing(harness=name, checkpoint="base")


def raced(child, parent, worth=10, seed=0, **relatives):
    arena = Table(child=child, parent=parent, **relatives)
    for name in relatives:
        arena.run_dev(pairing(name))
    arena.run_dev(pairing("parent"))
    weights = {pairing(name): 1.0 for name in relatives}
    result = race(
        arena, pairing("child"), pairing("parent"), weights, worth, Random(seed), RaceRules()
    )
    return result, arena.ran[pairing("child")]


HALF, TENTH = np.arange(DEV) < 100, np.arange(DEV) < 20


def test_it_stops_as_soon_as_a_child_is_clearly_better_or_worse():
    (better, few), (worse, fewer) = raced(np.ones(DEV), HALF), raced(np.zeros(DEV), HALF)
    assert better.gain > 0 > worse.gain and (better.dropped, worse.dropped) == (False, True)
    assert few.sum() == fewer.sum() == 8


def test_a_child_that_changes_nothing_never_gains_however_poor_its_relatives():
    result, ran = raced(HALF, HALF, seed_harness=TENTH, sibling=TENTH)
    assert result.gain <= 0 and ran.sum() < 40


def test_a_dear_child_is_given_longer():
    assert raced(HALF, HALF, worth=600)[1].sum() > 2 * raced(HALF, HALF)[1].sum()


def test_a_small_steady_gain_in_fractional_scores_is_seen():
    parent = np.linspace(0.2, 0.8, DEV)
    result, _ = raced(parent + 0.02, parent)
    assert 0 < result.gain < 0.05 and not result.dropped


def test_tasks_on_which_pairings_disagree_come_first():
    contested = (np.arange(DEV) >= 90) & (np.arange(DEV) < 110)
    _, ran = raced(np.zeros(DEV), HALF, sibling=HALF ^ contested)
    assert contested[ran].all()


def test_preferring_those_tasks_does_not_bias_the_estimate_as_it_does_the_plain_mean():
    draws, errors = np.random.default_rng(0), []
    for seed in range(150):
        margins = draws.normal(size=DEV)
        child, *kin = (
            margins + draws.normal(draws.normal(-0.1, 0.2), 0.25, DEV) > 0 for _ in range(4)
        )
        result, ran = raced(child, margins > 0, seed=seed, **dict(zip("abc", kin, strict=True)))
        gaps = child.astype(float) - (margins > 0)
        errors.append((result.gain - gaps.mean(), gaps[ran].mean() - gaps.mean()))
    ours, plain = np.array(errors).T
    assert ours.mean() == pytest.approx(0, abs=0.015) and plain.mean() < -0.04
    assert np.abs(ours).mean() < np.abs(plain).mean() / 2
