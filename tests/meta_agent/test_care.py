import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meta_agent.training.care import Care
from tests.meta_agent.samples import sample

CARE = Care(p_low=0.25, p_high=0.75, progress_weight=0.4, cost_weight=0.2)


def group(scores, tokens=None, progress=None):
    blank = [None] * len(scores)
    rows = zip(scores, tokens or [100] * len(scores), progress or blank, strict=True)
    return [sample(score, tokens=cost, progress=share) for score, cost, share in rows]


def advantages(care, samples):
    return care.advantages(samples, care.regime(samples))


@pytest.mark.parametrize(
    ("solved", "regime"),
    [(0, "learning"), (1, "learning"), (2, "consolidating"), (5, "consolidating"), (6, "mastered")],
)
def test_p_low_belongs_to_the_middle_and_p_high_to_the_top(solved, regime):
    assert CARE.regime(group([1] * solved + [0] * (8 - solved))) == regime


def test_below_p_low_verified_progress_is_rewarded_and_cost_is_not():
    samples = group([0, 0, 0, 0], tokens=[10, 900, 10, 900], progress=[0, 0, 0.5, 0.5])
    assert CARE.rewards(samples, "learning") == pytest.approx([0, 0, 0.2, 0.2])
    assert advantages(CARE, samples) == pytest.approx([-1, -1, 1, 1])


def test_without_a_progress_metric_a_partial_score_also_counts_as_progress():
    assert CARE.rewards(group([0.5, 0, 1]), "learning") == pytest.approx([0.7, 0, 1.4])


def test_in_between_success_alone_counts():
    samples = group([1, 1, 0, 0], tokens=[10, 900, 10, 900], progress=[1, 1, 0.9, 0])
    assert CARE.rewards(samples, CARE.regime(samples)) == [1, 1, 0, 0]
    assert advantages(CARE, samples) == pytest.approx([1, 1, -1, -1])


def test_from_p_high_cost_counts_and_the_divisor_has_a_floor():
    samples = group([1, 1, 1, 1], tokens=[100, 100, 200, 200])
    assert CARE.rewards(samples, "mastered") == pytest.approx([0.9, 0.9, 0.8, 0.8])
    step = 0.05 / math.sqrt(0.75 * 0.25)
    assert advantages(CARE, samples) == pytest.approx([step, step, -step, -step])


def test_the_floor_keeps_the_cost_weight_from_cancelling():
    samples, doubled = group([1, 1], tokens=[100, 200]), CARE.changed(cost_weight=0.4)
    assert advantages(doubled, samples)[0] == pytest.approx(2 * advantages(CARE, samples)[0])


def test_a_spread_above_the_floor_is_the_divisor():
    samples = group([1, 1, 1, 0], tokens=[50, 50, 50, 100])  # 0.9, 0.9, 0.9 and -0.2
    assert advantages(CARE, samples) == pytest.approx([3**-0.5] * 3 + [-(3**0.5)])


def test_without_care_only_groups_of_mixed_success_teach():
    plain = Care(enabled=False)
    assert advantages(plain, group([1, 1], tokens=[1, 9])) == [0, 0]
    assert advantages(plain, group([0, 0], progress=[0, 0.9])) == [0, 0]
    assert advantages(plain, group([1, 0])) == [1, -1]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 999), st.floats(0, 1)), min_size=2))
def test_no_failure_is_ever_preferred_to_a_success(rows):
    care = Care(progress_weight=0.99, cost_weight=0.99)
    gains = advantages(care, group(*map(list, zip(*rows, strict=True))))
    wins, losses = ([g for g, r in zip(gains, rows, strict=True) if r[0] == s] for s in (1, 0))
    assert min(wins, default=9) > max(losses, default=-9) and abs(sum(gains)) < 1e-3
