"""Ranking, parents, operators and SFT's tasks."""

from collections import Counter, defaultdict
from random import Random
from types import SimpleNamespace

import pytest

from archive.records import Attempt, Harness, Pairing, Spend
from archive.store import leader
from benchmarks.planted.simulation import simulate
from meta_agent.loop.scheduler import Scheduler
from meta_agent.search import Heuristics
from meta_agent.selection.parents import pick_parent
from meta_agent.selection.population import Population
from meta_agent.selection.ranking import Ranking
from meta_agent.training.rollouts import most_informative_first
from tests.rig import task

LEDGER = SimpleNamespace(share=lambda spend: spend.episodes / 1000)


def archive(*rows):
    """Each row is an id, its parent, its estimated gain, and its score if it has run all of dev."""
    return [
        Attempt(
            id=name, number=number, operator=(more or ["mutate"])[0],
            parents=[parent] if parent else [],
            outcome="improved" if gain > 0 else "raced_out" if parent else "scored",
            dev_gain=gain, dev_score=0.99 if score is None else score, complete=score is not None,
            pairing=Pairing(harness=name, checkpoint="base"), spent=Spend(episodes=20),
        )
        for number, (name, parent, gain, score, *more) in enumerate(rows)
    ]  # fmt: skip


def population_of(attempts):
    harnesses = defaultdict(lambda: Harness(files={"harness.py": ""}))
    stored = SimpleNamespace(all=lambda: attempts)
    return Population(SimpleNamespace(attempts=stored, harnesses=harnesses, on_save=[]))


def test_a_partial_score_is_placed_by_its_gain_and_corrected_by_a_confirmed_descendant():
    rows = [("seed", None, 0, 0.3), ("a", "seed", 0.2, None), ("out", "a", -0.05, None)]
    assert Ranking(archive(*rows)).scores == pytest.approx({"seed": 0.3, "a": 0.5, "out": 0.45})
    confirmed = archive(*rows, ("b", "a", 0.1, 0.4))
    assert Ranking(confirmed).scores == pytest.approx(
        {"seed": 0.3, "a": 0.4, "out": 0.35, "b": 0.4}
    )
    assert [attempt.id for attempt in Ranking(archive(*rows)).ranked] == ["a", "out", "seed"]


@pytest.mark.parametrize("seed", range(5))
def test_a_ranking_that_is_kept_up_equals_one_worked_out_afresh(seed):
    random, population = Random(seed), population_of(archive(("0", None, 0, 0.3)))
    kept, attempts = population.ranking, population.attempts
    for _ in range(150):
        other, gain = random.choice(attempts), random.choice([-0.1, 0, 0.05, 0.1])
        score, number = random.choice([None, None, None, 0.3, random.random()]), len(attempts)
        (new,) = archive((str(number), other.id, gain, score))
        confirmed = other.changed(complete=True, dev_score=random.random())
        news = [new.changed(number=number), confirmed, other.changed(outcome="too_costly")]
        population.put(random.choices(news, [8, 1, 1])[0])
        afresh = Ranking(attempts)
        assert kept.scores == afresh.scores and kept.advances == afresh.advances
        assert kept.ranked == afresh.ranked
        assert kept.best_by_checkpoint() == afresh.best_by_checkpoint()
        assert population.leader() == leader(attempts)
        assert list(population.by_outcome["improved"]) == [
            a for a in attempts if a.outcome == "improved"
        ]


def test_parents_are_mostly_the_top_ranked_but_can_be_any_in_the_archive():
    ranked, share = list(range(20)), Heuristics().top_parent_share
    picks = Counter(pick_parent(ranked, share, Random(n)) for n in range(8000))
    assert picks[0] > 0.7 * 8000 and picks[1] > picks[19] and picks.keys() == set(ranked)


def first_choices(attempts):
    usual = SimpleNamespace(makes_a_child=True, trains=False)
    operators = dict.fromkeys(["mutate", "select", "merge"], usual)
    scheduler = Scheduler(population_of(attempts), LEDGER, operators, Heuristics(), seed=0)
    return Counter(scheduler.order(Random(n))[0] for n in range(1000))


def test_an_operator_is_credited_for_raising_the_best_and_gives_way_when_it_stalls():
    rows = [
        ("seed", None, 0, 0.2, "seed"),
        ("a", "seed", 0.3, None),
        ("b", "seed", 0.29, None, "select"),
    ]
    assert first_choices(archive(*rows)) == {"merge": 1000}  # which has not been tried
    rows.append(("c", "a", 0.05, None, "merge"))
    chosen = first_choices(archive(*rows))
    assert chosen["mutate"] > chosen["merge"] > chosen["select"]
    stalled = first_choices(archive(*rows, *((f"x{n}", "c", -0.01, None) for n in range(8))))
    assert stalled["mutate"] < stalled["merge"]


def test_a_gain_counts_by_the_room_that_was_left():
    rows = [("seed", None, 0, 0.2), ("early", "seed", 0.4, None), ("late", "early", 0.2, None)]
    advances = Ranking(archive(*rows)).advances
    assert advances["early"] == pytest.approx(advances["late"])


def test_sft_samples_what_is_paid_for_or_mixed_first_and_favours_small_subsets():
    train = [task(f"t{n}", subset="rare" if n >= 90 else "usual") for n in range(100)]
    rates = {
        train[0].id: (0.5, 6),
        train[1].id: (1.0, 1),
        train[2].id: (0.0, 9),
        train[3].id: (1.0, 9),
    }
    arena = SimpleNamespace(
        all_train=lambda: train,
        train_rates=lambda: rates,
        solved_on_train=lambda _: {train[1].id: True},
        verifier=lambda _: "program",
    )
    order = most_informative_first(arena, None, ["program"], Random(0))
    assert {t.prompt for t in order[:2]} == {"t0", "t1"} and {t.prompt for t in order[-2:]} == {
        "t2",
        "t3",
    }
    assert 6 <= sum(t.subset == "rare" for t in order[:32]) <= 9


def test_racing_tries_many_more_children_than_whole_dev_scoring_and_gets_further():
    raced, whole = (
        [simulate("additive", seed, 1600, racing=racing) for seed in range(2)]
        for racing in (True, False)
    )
    assert all(len(a.errors) > 3 * len(b.errors) for a, b in zip(raced, whole, strict=True))
    assert sum(outcome.score for outcome in raced) > sum(outcome.score for outcome in whole)
