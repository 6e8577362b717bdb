"""What a pairing costs to run is part of its result."""

import pytest

from archive.store import leader
from coevo.reporting.warnings import cost_warnings
from harness_gen.briefs.brief import Aims
from meta_agent.loop.search_loop import SearchLoop
from tests.meta_agent.stand_in import SEED, Edits, costing, knowing, make_search, searched

ONE_MORE_TASK, TWO_MORE_TOPICS = ["7005x"], ["loan", "fraud"]


def becoming(tokens, learnt=()):
    return lambda source: costing(tokens, knowing(list(learnt), source))


def test_a_child_that_ties_at_a_third_of_the_tokens_is_confirmed_wins_and_is_built_on(tmp_path):
    proposer = Edits(becoming(36), str)
    _, (seed, child, *later) = searched(tmp_path, proposer, dev=120, patience=3)
    assert child.complete and leader([seed, child]) == child and child.dev_score == seed.dev_score
    assert later[0].parents == [child.id]


@pytest.mark.parametrize("racing", [True, False])
@pytest.mark.parametrize(
    ("tokens", "learnt", "wins"),
    [(300, ONE_MORE_TASK, False), (150, ONE_MORE_TASK, True), (300, TWO_MORE_TOPICS, True)],
)
def test_a_much_more_expensive_child_has_to_lead_by_more_than_noise(
    tmp_path, racing, tokens, learnt, wins
):
    settings = {"dev": 12, "patience": 1, "racing": racing}
    _, attempts = searched(tmp_path, Edits(becoming(tokens, learnt)), **settings)
    assert leader(attempts) == attempts[wins]
    warnings = cost_warnings(attempts, leader(attempts))
    assert ("passed over for its cost" in "".join(warnings)) == (not wins)


def test_a_pairing_above_the_token_limit_cannot_win_until_the_limit_is_raised(tmp_path):
    proposer, aims = Edits(becoming(150, TWO_MORE_TOPICS)), Aims(max_tokens_per_task=140)
    rig, attempts = searched(tmp_path, proposer, patience=1, aims=aims, racing=False)
    assert leader(attempts) == attempts[0] and "above the limit of 140" in attempts[1].passed_over
    _, search = make_search(tmp_path, proposer, patience=1)
    SearchLoop(search).run()
    assert leader(rig.store.attempts.all()).id == attempts[1].id


def test_a_seed_above_the_limit_loses_to_a_worse_child_within_it_and_otherwise_stays(tmp_path):
    def worse(source):
        return costing(70, source.replace("'card'", "'7000x', '7006x'"))

    _, attempts = searched(tmp_path, Edits(worse), patience=2, aims=Aims(max_tokens_per_task=80))
    assert leader(attempts) == attempts[1] and attempts[1].dev_score < attempts[0].dev_score
    assert leader(attempts[:1]) == attempts[0]
    assert "No pairing was within" in cost_warnings(attempts[:1], attempts[0])[0]


def test_seconds_are_those_of_one_episode_and_not_its_share_of_a_batch(tmp_path):
    aims = Aims(max_seconds_per_task=0.019)
    _, attempts = searched(tmp_path, Edits(), seconds=0.02, dev=8, patience=1, aims=aims)
    assert "above the limit of 0.019 s" in attempts[0].passed_over


def test_a_cheap_pairing_still_wins_when_many_expensive_ones_outscore_it_by_a_task(tmp_path):
    edits = [lambda _, n=n: becoming(300 + n, ONE_MORE_TASK)(SEED) for n in range(22)]
    _, attempts = searched(tmp_path, Edits(*edits), dev=6, patience=22, racing=False)
    assert len(attempts) == 23 and leader(attempts) == attempts[0]


def test_one_long_episode_among_a_few_does_not_put_a_pairing_over_a_limit(tmp_path):
    aims = Aims(max_tokens_per_task=130, max_seconds_per_task=5)
    rig, search = make_search(tmp_path, Edits(), aims=aims)
    seed = rig.store.attempts.all()[0].child
    search.arena.run_dev(seed, range(6))
    record = search.arena._record(seed)
    record.tokens[0], record.latencies[0] = 500, 600
    assert search.costs.excess(seed) is None
    assert "167 tokens" in search.costs.excess(seed, allow_for_chance=False)
    search.arena.run_dev(seed)
    assert search.costs.excess(seed) is None
