"""Several attempts in flight."""

import math
import threading
from types import SimpleNamespace

import pytest

from archive.errors import Stopped
from archive.ledger import spent_on
from archive.records import Harness, Spend
from archive.results import UnderWay
from archive.search_lock import waiting
from archive.store import leader
from benchmarks.planted.simulation import simulate
from harness_gen.builtin.crossover import carry_over
from harness_gen.builtin.patching import add_edit, edits_in
from harness_gen.proposal import Proposal
from meta_agent.loop.search_loop import SearchLoop
from meta_agent.width import Parallelism, capacity_for
from tests.meta_agent.stand_in import SEED, Edits, knowing, learning, make_search, searched
from tests.rig import DIRECT

THREE = Parallelism(attempts=3)
TOPICS = ["loan", "fraud", "refund"]


def test_edits_that_win_side_by_side_are_joined_and_each_attempt_pays_for_its_own(tmp_path):
    proposer = Edits(*map(learning, TOPICS), together=3)
    rig, attempts = searched(tmp_path, proposer, seconds=0.002, parallelism=THREE)
    best = leader(attempts)
    assert (best.operator, best.dev_score) == ("join", pytest.approx(4 / 6))
    assert len({brief.seat for brief in proposer.briefs[:3]}) == 3
    played = len(rig.runner.player.played)
    assert played == len({job.id for job in rig.runner.player.played}) == rig.ledger.spent.episodes
    confirming = spent_on(rig.database, "confirming").episodes
    assert sum(attempt.spent.episodes for attempt in attempts) + confirming == played


def test_the_proposer_joins_two_winners_that_changed_the_same_line(tmp_path):
    class Joins(Edits):
        def propose(self, assignment):
            if assignment.brief.mate is None:
                return super().propose(assignment)
            return Proposal(
                Harness(files={"harness.py": knowing("loan", knowing("fraud"))}), "Both."
            )

    edits = [lambda text, t=t: text.replace("'card'", f"'card', {t!r}") for t in TOPICS[:2]]
    _, attempts = searched(tmp_path, Joins(*edits, together=2), parallelism=Parallelism(2))
    assert (leader(attempts).operator, leader(attempts).hypothesis) == ("join", "Both.")


def harness(source):
    return Harness(files={"harness.py": source})


def test_an_edit_is_carried_over_unless_it_conflicts_or_breaks_the_code():
    def carried(after, onto):
        result = carry_over(harness(SEED), harness(after), harness(onto))
        return result and result.files["harness.py"]

    assert carried(knowing("a"), knowing("b")) == knowing("a", knowing("b"))
    assert carried(knowing("a"), knowing("a", knowing("b"))) == knowing("a", knowing("b"))
    assert carried(SEED.replace("100", "1"), SEED.replace("100", "2")) is None
    assert carried(SEED.replace("KNOWS = [", "KNOWS = ( ["), SEED + "# more\n") is None
    plain = harness(DIRECT)
    joined = carry_over(plain, add_edit(plain, "vote"), add_edit(plain, "clean_up"))
    assert edits_in(joined).keys() == {"vote", "clean_up"}


@pytest.mark.parametrize("cap", [90, 130, 170])
def test_the_cap_holds_and_leaves_a_confirmed_winner_however_many_are_in_flight(tmp_path, cap):
    edits = Edits(*(learning(f"{7000 + n}x") for n in range(30)))
    caps, wide = {"episodes": cap}, Parallelism(attempts=12)
    rig, attempts = searched(tmp_path, edits, caps, 0.002, parallelism=wide, test_size=5)
    assert len(rig.runner.player.played) == rig.ledger.spent.episodes <= cap - 2 * 5
    assert leader(attempts).complete


def test_a_stop_leaves_the_attempts_in_flight_to_be_resumed_and_repeats_no_episode(tmp_path):
    proposer = Edits(*map(learning, TOPICS), together=3)
    rig, search = make_search(tmp_path, proposer, seconds=0.002, parallelism=THREE)
    play = rig.runner.player.play

    def stop_in_the_races(job):
        if len(rig.runner.player.played) > 36 + 20:
            raise Stopped("The provider is down.")
        return play(job)

    rig.runner.player.play = stop_in_the_races
    with pytest.raises(Stopped, match="provider"):
        SearchLoop(search).run()
    assert len(search.population.by_outcome["unfinished"]) > 1 and not rig.store.state.under_way
    rig.runner.player.play = play
    SearchLoop(search).run()
    assert leader(rig.store.attempts.all()).dev_score == pytest.approx(4 / 6)
    assert len({job.id for job in rig.runner.player.played}) == len(rig.runner.player.played)


def test_attempts_that_were_in_flight_at_two_crashes_run_one_at_a_time(tmp_path):
    rig, search = make_search(tmp_path, Edits(), parallelism=THREE, patience=3)
    SearchLoop(search).run()
    seed, writing, most = rig.store.attempts.all()[0], set(), []
    suspects = [rig.store.next_attempt(operator="mutate", parents=[seed.id]) for _ in range(3)]
    notes = [UnderWay(attempt=one.id, step="apply", progress=0, deaths=1) for one in suspects]
    rig.store.set_state(under_way=notes)

    def propose(assignment, usual=search.proposer.propose):
        writing.add(assignment.attempt.id)
        threading.Event().wait(0.05)
        most.append(len(writing))
        writing.remove(assignment.attempt.id)
        return usual(assignment)

    search.proposer.propose = propose
    SearchLoop(search).run()
    assert most == [1, 1, 1]


def test_edits_are_proposed_and_raced_while_a_round_trains(tmp_path):
    raced = threading.Event()

    def train(attempt, recalled):
        with waiting():
            assert raced.wait(20)
        return attempt.changed(outcome="failed")

    rig, search = make_search(tmp_path, Edits(str, learning("loan")), parallelism=THREE, patience=4)
    search.on_attempt = lambda attempt: attempt.outcome == "improved" and raced.set()
    rig.store.next_attempt(operator="sft", parents=[rig.store.attempts.all()[0].id])
    loop = SearchLoop(search)
    loop._operators["sft"] = SimpleNamespace(reads_failures=False, trains=True, apply=train)
    loop.run()
    assert [one.outcome for one in rig.store.attempts.all()[1:3]] == ["failed", "improved"]


def test_width_follows_what_is_scarce():
    hosted = Parallelism(capacity=capacity_for(64))
    assert [hosted.widest(paid_for) for paid_for in (15, 60, 5000, math.inf)] == [1, 6, 12, 32]
    assert Parallelism(attempts=8, capacity=2).widest(15) == 8
    assert Parallelism(proposals=3).widest(15) == 3


def test_one_at_a_time_a_seed_replays_whatever_order_its_episodes_end_in():
    settings = {"timed": True, "parallelism": Parallelism(attempts=1)}
    in_order, at_once = (simulate("additive", 0, 400, dev_size=50, **s) for s in ({}, settings))
    assert in_order.errors == at_once.errors and len(in_order.errors) > 5


def test_under_a_counted_budget_edits_do_not_spend_what_training_does_more_with():
    one, wide = (
        simulate("interacting", 0, 1200, dev_size=60, timed=timed) for timed in (False, True)
    )
    assert wide.rounds >= 0.6 * one.rounds > 2 and wide.score - wide.seed_score > 0.1


def test_patience_counts_only_the_attempts_that_could_build_on_the_best(tmp_path):
    proposer = Edits(learning("loan"), together=3)
    _, attempts = searched(tmp_path, proposer, parallelism=THREE, patience=3)
    assert sum(attempt.parents == [attempts[1].id] for attempt in attempts) == 3


def test_a_second_child_of_a_strong_parent_is_shown_a_failure_that_the_first_was_not(tmp_path):
    class Expensive(Edits):
        def propose(self, assignment):
            rig.ledger.charge(Spend(episodes=40))
            return super().propose(assignment)

    strong = SEED.replace("'card',", "'card', 'loan', 'fraud', 'refund', 'travel',")
    proposer = Expensive(learning("nothing"), learning("no more"))
    rig, search = make_search(tmp_path, proposer, seed=strong, train=96, patience=2)
    SearchLoop(search).run()
    first, second = ({t.task.id for _, t in one.diagnosis.failures} for one in proposer.briefs)
    assert len(first) >= 4 and second - first
