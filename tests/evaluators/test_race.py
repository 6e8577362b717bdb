from random import Random

import numpy as np
import pytest

from evaluators.racing.flip_rates import Relative, flip_rates
from evaluators.racing.race import Race, RaceRules, Standing

DEV = 200


def raced(child, parent, worth=10, seed=0, relatives=(), earlier=(), tokens=100):
    """Return the result, and which tasks the child ran. The parent takes 100 tokens a task."""
    child, parent = np.array(child, float), np.array(parent, float)
    kin = [Relative(np.array(row, float), 1, np.mean(row) - parent.mean()) for row in relatives]
    race = Race(
        parent, flip_rates(parent.mean(), kin, DEV), earlier, worth, Random(seed), RaceRules()
    )
    ran, standing = np.zeros(DEV, bool), Standing(np.full(DEV, np.nan), parent)
    while not (ran.any() and (result := race.result(standing))):
        ran[race.next_batch(standing)] = True
        standing = Standing(np.where(ran, child, np.nan), parent, ran.sum(), tokens, 100)
    return result, ran


HALF, TENTH = np.arange(DEV) < 100, np.arange(DEV) < 20


def test_it_stops_as_soon_as_a_child_is_clearly_better_or_worse():
    (better, few), (worse, fewer) = raced(np.ones(DEV), HALF), raced(np.zeros(DEV), HALF)
    assert better.gain > 0 > worse.gain and (better.dropped, worse.dropped) == (False, True)
    assert few.sum() <= 16 and fewer.sum() <= 7


def test_a_child_that_changes_nothing_neither_gains_nor_loses_however_poor_its_relatives():
    result, ran = raced(HALF, HALF, relatives=[TENTH, TENTH])
    assert result.gain == 0 and ran.sum() < 40


def test_an_expensive_child_is_given_longer():
    assert raced(HALF, HALF, worth=600)[1].sum() > 1.5 * raced(HALF, HALF)[1].sum()


def test_a_small_steady_gain_in_fractional_scores_is_seen():
    parent = np.linspace(0.2, 0.8, DEV)
    result, _ = raced(parent + 0.02, parent)
    assert 0 < result.gain < 0.05 and not result.dropped


def test_tasks_on_which_pairings_disagree_come_first():
    contested = (np.arange(DEV) >= 90) & (np.arange(DEV) < 110)
    _, ran = raced(np.zeros(DEV), HALF, relatives=[HALF ^ contested])
    assert contested[ran].all()


def test_an_edit_that_has_lost_under_another_parent_is_dropped_sooner():
    before = [(HALF.astype(float), (np.arange(DEV) < 70).astype(float))]
    assert raced(HALF, HALF, earlier=before)[1].sum() < raced(HALF, HALF)[1].sum() / 2


def test_a_much_cheaper_child_that_may_tie_is_not_dropped_unless_it_is_clearly_behind():
    assert raced(HALF, HALF)[0].dropped and not raced(HALF, HALF, tokens=36)[0].dropped
    assert raced(TENTH, HALF, tokens=36)[0].dropped


def test_a_much_more_expensive_child_does_not_win_by_two_tasks():
    contested = np.isin(np.arange(DEV), [150, 151])
    settings = {"relatives": [HALF | contested, HALF, HALF | contested]}
    assert raced(HALF | contested, HALF, **settings)[0].gain > 0
    assert raced(HALF | contested, HALF, **settings, tokens=300)[0].gain == 0
    assert raced(np.ones(DEV), HALF, **settings, tokens=300)[0].gain > 0


def test_preferring_those_tasks_does_not_bias_the_estimate_as_it_does_the_plain_mean():
    draws, errors = np.random.default_rng(0), []
    for seed in range(150):
        margins = draws.normal(size=DEV)
        child, *kin = (
            margins + draws.normal(draws.normal(-0.1, 0.2), 0.25, DEV) > 0 for _ in range(4)
        )
        result, ran = raced(child, margins > 0, seed=seed, relatives=kin)
        gaps = child.astype(float) - (margins > 0)
        errors.append((result.gain - gaps.mean(), gaps[ran].mean() - gaps.mean()))
    ours, plain = np.array(errors).T
    assert ours.mean() == pytest.approx(0, abs=0.025) and plain.mean() < -0.04
    assert np.abs(ours).mean() < np.abs(plain).mean() / 2
