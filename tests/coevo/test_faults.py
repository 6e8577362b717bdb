"""A quick part of the fault benchmark."""

from benchmarks.faults.kills import Tally, kill_hosted
from benchmarks.faults.outages import with_failures


def test_kills_lose_no_episode_and_repeat_only_calls_in_flight(tmp_path):
    kill_hosted(tmp_path, 2, tally := Tally(), dev=10)
    assert tally.faults == [] and tally.kills.total() == 2 and tally.episodes > 60


def test_failing_calls_change_no_score(tmp_path):
    compared = with_failures(tmp_path, dev=6)
    assert (compared.differing, compared.unbilled) == (0, 0)
    assert compared.failures > 10 and compared.episodes > 30
