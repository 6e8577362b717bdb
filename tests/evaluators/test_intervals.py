from random import Random

import pytest

from evaluators.stats import LOSS_RATE, detectable_gain, difference_interval, score_interval


def test_a_few_tasks_that_all_agree_prove_little():
    assert score_interval([1.0] * 10, range(10)).low < 0.75
    assert score_interval([0.0] * 10, range(10)).high > 0.25
    assert difference_interval([1.0] * 3, range(3)).low < 0


def test_copies_within_a_group_add_no_certainty():
    scores = [1.0, 0.0, 1.0, 1.0, 0.0] * 4
    once = score_interval(scores, range(20))
    copied = score_interval(scores * 5, list(range(20)) * 5)
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


@pytest.mark.parametrize(
    ("groups", "size", "wins", "losses"),
    [(15, 1, 0.2, 0.2), (100, 1, 0.25, 0.05), (25, 4, 0.3, 0.1)],
)
def test_the_gains_interval_covers_the_truth(groups, size, wins, losses):
    random, covered = Random(0), 0
    for _ in range(500):
        by_group = random.choices([1, -1, 0], [wins, losses, 1 - wins - losses], k=groups)
        interval = difference_interval(by_group * size, list(range(groups)) * size)
        covered += interval.low <= wins - losses <= interval.high
    assert 0.93 <= covered / 500 < 0.995


@pytest.mark.parametrize("sizes", [[30, 30, *[1] * 40], [60, *[2] * 20], [9, 7, 5, 3, 1] * 3])
def test_groups_of_unequal_size_do_not_make_a_gain_of_nothing(sizes):
    random, groups = Random(0), [group for group, size in enumerate(sizes) for _ in range(size)]
    draws = (random.choices([1, -1, 0], [0.3, 0.3, 0.4], k=len(sizes)) for _ in range(400))
    intervals = [difference_interval([draw[g] for g in groups], groups) for draw in draws]
    assert sum(interval.low <= 0 <= interval.high for interval in intervals) / 400 >= 0.94


def test_a_few_large_groups_that_all_agree_prove_little_too():
    assert difference_interval([1.0] * 60, [0, 1, 2] * 20).low < 0


def test_the_detectable_gain_is_found_four_times_in_five():
    gain, random = detectable_gain(range(100), together=False), Random(1)
    draws = [
        random.choices([1, -1, 0], [gain + LOSS_RATE, LOSS_RATE, 1 - gain - 2 * LOSS_RATE], k=100)
        for _ in range(400)
    ]
    assert 0.7 < sum(difference_interval(row, range(100)).low > 0 for row in draws) / 400 < 0.92
    assert detectable_gain([n // 5 for n in range(100)], together=True) > 2 * gain
    assert detectable_gain(range(3), together=False) is None
