"""Standings, parents, operators and SFT's tasks."""

from collections import Counter, defaultdict
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from archive.records import Attempt, Harness, Pairing, Spend
from archive.store import leader
from benchmarks.planted.simulation import simulate
from meta_agent.operators import merge, sft
from meta_agent.parents import pick_parent
from meta_agent.population import Population
from meta_agent.sampling import worth_sampling
from meta_agent.schedule import _rates, _training_is_overdue
from meta_agent.settings import Sampling
from meta_agent.standings import Standings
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


def searching(attempts, **parts):
    harnesses = defaultdict(lambda: Harness(files={"harness.py": ""}))
    stored = SimpleNamespace(all=lambda: attempts)
    population = Population(SimpleNamespace(attempts=stored, harnesses=harnesses, on_save=[]))
    return SimpleNamespace(population=population, standings=population.standings, **parts)


def test_a_partial_score_is_placed_by_its_gain_and_corrected_by_a_confirmed_descendant():
    rows = [("seed", None, 0, 0.3), ("a", "seed", 0.2, None), ("out", "a", -0.05, None)]
    assert Standings(archive(*rows)).scores == pytest.approx({"seed": 0.3, "a": 0.5, "out": 0.45})
    confirmed = archive(*rows, ("b", "a", 0.1, 0.4))
    assert Standings(confirmed).scores == pytest.approx(
        {"seed": 0.3, "a": 0.4, "out": 0.35, "b": 0.4}
    )
    assert [attempt.id for attempt in Standings(archive(*rows)).ranked] == ["a", "out", "seed"]


@pytest.mark.parametrize("seed", range(5))
def test_standings_that_are_kept_up_equal_those_worked_out_afresh(seed):
    random, population = Random(seed), searching(archive(("0", None, 0, 0.3))).population
    kept, attempts = population.standings, population.attempts
    for _ in range(150):
        other, gain = random.choice(attempts), random.choice([-0.1, 0, 0.05, 0.1])
        score, number = random.choice([None, None, None, 0.3, random.random()]), len(attempts)
        (new,) = archive((str(number), other.id, gain, score))
        confirmed = other.changed(complete=True, dev_score=random.random())
        news = [new.changed(number=number), confirmed, other.changed(outcome="too_costly")]
        population.put(random.choices(news, [8, 1, 1])[0])
        afresh = Standings(attempts)
        assert kept.scores == afresh.scores and kept.advances == afresh.advances
        assert kept.ranked == afresh.ranked and kept.best_descendants == afresh.best_descendants
        assert kept.best_by_checkpoint() == afresh.best_by_checkpoint()
        assert population.leader() == leader(attempts)
        assert list(population.by_outcome["improved"]) == [
            a for a in attempts if a.outcome == "improved"
        ]


def test_parents_are_mostly_the_favourite_and_else_those_that_solve_what_it_fails():
    attempts = archive(
        ("best", None, 0, 0.6), ("alike", "best", -0.03, None), ("unlike", "best", -0.03, None)
    )
    scores = {"best": [1] * 6 + [0] * 4, "alike": [1] * 5 + [0] * 5, "unlike": [0] * 5 + [1] * 5}
    search = searching(
        attempts,
        arena=SimpleNamespace(dev_scores=lambda pairing: np.array(scores[pairing.harness], float)),
    )
    picks = Counter(pick_parent(search, Random(n)).id for n in range(400))
    assert picks["best"] > 280 and picks["unlike"] > 5 * picks["alike"] + 20


def test_an_operator_is_credited_for_raising_the_best_and_gives_way_when_it_stalls():
    rows = [
        ("seed", None, 0, 0.2, "seed"),
        ("a", "seed", 0.3, None),
        ("b", "seed", 0.29, None, "select"),
    ]
    rows.append(("c", "a", 0.05, None, "merge"))
    rates = _rates(searching(archive(*rows), ledger=LEDGER))
    assert rates["mutate"] > rates["merge"] > rates["select"]
    stalled = archive(*rows, *((f"x{n}", "c", -0.01, None) for n in range(8)))
    assert _rates(searching(stalled, ledger=LEDGER))["mutate"] < rates["merge"]


def test_a_gain_counts_by_the_room_that_was_left():
    rows = [("seed", None, 0, 0.2), ("early", "seed", 0.4, None), ("late", "early", 0.2, None)]
    advances = Standings(archive(*rows)).advances
    assert advances["early"] == pytest.approx(advances["late"])


@pytest.mark.parametrize(("trained", "borne"), [(0.1, 2), (-0.1, 5)])
def test_training_gets_its_turn_once_edits_have_wasted_enough(trained, borne):
    def is_overdue(*gains):
        edits = ((f"e{n}", "trained", gain, None) for n, gain in enumerate(gains))
        attempts = archive(
            ("seed", None, 0, 0.2), ("trained", "seed", trained, None, "sft"), *edits
        )
        attempts[1] = attempts[1].changed(spent=Spend(episodes=110))  # and 20 for each edit
        return _training_is_overdue(searching(attempts, ledger=LEDGER))

    failures = [-0.01] * (borne + 1)
    assert is_overdue(*failures) and not is_overdue(*failures[1:])
    assert not is_overdue(*failures, 0.3)


@pytest.mark.parametrize(
    ("lead", "seconds", "in_code", "trained"),
    [
        (0.02, 300, None, ["cheap"]),
        (0.3, 300, None, ["dear"]),
        (0.02, 30_000, None, ["dear"]),
        (0.02, 300, "cheap", ["dear"]),
        (0.3, 300, "dear", []),
    ],
)
def test_a_cheaper_harness_is_trained_if_time_is_short_and_it_stands_near_and_asks_its_model(
    lead, seconds, in_code, trained
):
    prices = {"cheap": 0.2, "dear": 0.8}
    search = searching(
        archive(("cheap", None, 0, 0.6), ("dear", "cheap", lead, None)),
        arena=SimpleNamespace(
            dev_size=48,
            train=range(400),
            asking_rate=lambda pairing: pairing.harness != in_code,
            cost=lambda pairing, episodes: Spend(seconds=prices[pairing.harness] * episodes),
        ),
        ledger=SimpleNamespace(left=lambda: {"seconds": seconds}),
        sampling=Sampling(),
        operators=["sft"],
        checkpoints=object(),
    )
    assert [one.id for one in sft.parents(search, search.standings.ranked[0]) or []] == trained


@pytest.mark.parametrize(
    ("gain", "left", "waits"), [(0.2, 120, True), (0.2, 119, False), (-0.1, 900, False)]
)
def test_a_first_merge_waits_while_training_gains_and_both_can_be_afforded(gain, left, waits):
    search = searching(
        archive(("seed", None, 0, 0.2), ("trained", "seed", gain, 0.2 + gain, "sft")),
        arena=SimpleNamespace(
            dev_size=100, dev_tried=lambda _: 100, cost=lambda _, episodes: Spend(episodes=episodes)
        ),
        ledger=SimpleNamespace(affords=lambda spend: spend.episodes <= left),
        operators=["sft", "merge"],
    )
    assert merge._training_still_pays(search, search.standings.ranked[0]) == waits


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
    order = worth_sampling(SimpleNamespace(arena=arena, sampling=Sampling()), None, Random(0))
    assert {t.prompt for t in order[:2]} == {"t0", "t1"} and {t.prompt for t in order[-2:]} == {
        "t2",
        "t3",
    }
    assert 6 <= sum(t.subset == "rare" for t in order[:32]) <= 9


def test_racing_tries_many_more_children_than_whole_dev_scoring_and_gets_further():
    raced, whole = (
        [simulate("additive", seed, 1600, racing=racing) for seed in range(6)]
        for racing in (True, False)
    )
    assert all(len(a.errors) > 3 * len(b.errors) for a, b in zip(raced, whole, strict=True))
    assert sum(outcome.score for outcome in raced) > sum(outcome.score for outcome in whole)
