"""Repeats, the voting control, transfer and the off-task questions."""

from types import SimpleNamespace

import pytest

from archive.episodes import Episode, ModelCall
from archive.records import Checkpoint, Spend
from coevo.reporting.warnings import specialised, verdict_warnings
from tests.rig import DIRECT, task

TASKS = [task(f"task {n}") for n in range(12)]
PLEASE = DIRECT.replace("task.prompt", "task.prompt + ' please'")


class Model:
    price = None

    def __init__(self, reply):
        self.reply = reply

    def complete(self, checkpoint, request, timeout_s):
        text = self.reply(checkpoint, request.messages[-1]["content"], request.temperature)
        return ModelCall(request=request.model_dump(exclude_none=True), text=text, prompt_tokens=10)


@pytest.fixture
def opened(rig):
    def open_test(reply, checkpoint="hosted", episodes=999, **winners):
        engine = rig(caps={"episodes": episodes})
        engine.gateway._provider = Model(reply)
        engine.store.checkpoints.put("tuned", Checkpoint(id="tuned", kind="adapter"))
        seed = engine.store.next_attempt(
            operator="seed", pairing=engine.pairing(DIRECT), tokens_per_task=10
        )
        pairing = engine.pairing(PLEASE).changed(checkpoint=checkpoint)
        winner = engine.store.next_attempt(operator="mutate", pairing=pairing, **winners)
        opening = engine.frozen_test(TASKS).open(seed, winner)
        return (
            opening,
            " ".join(verdict_warnings(opening.result, opening)),
            engine.ledger.spent.episodes,
        )

    return open_test


def right_if_asked_nicely_or_sampled(checkpoint, text, temperature):
    return "yes" if "please" in text or temperature else "no"


@pytest.mark.parametrize(("episodes", "voted_on"), [(999, 12), (44, 10), (30, None)])
def test_a_dearer_winner_faces_the_seed_voting_as_far_as_the_budget_goes(
    opened, episodes, voted_on
):
    opening, said, spent = opened(
        right_if_asked_nicely_or_sampled, episodes=episodes, tokens_per_task=30
    )
    voting = opening.follow_ups.voting
    assert opening.result.verdict == "gain" and spent == 24 + 2 * (voted_on or 0)
    assert (voting and (voting.votes, voting.n, voting.score.value)) == (
        voted_on and (3, voted_on, 1)
    )
    assert ("not shown to beat the seed voting 3 times" in said) == bool(voted_on)


def test_a_task_whose_votes_were_lost_is_not_held_against_the_seed(opened):
    def reply(checkpoint, text, temperature):
        if temperature and text in ("task 1", "task 2"):
            raise ConnectionError("reset")
        return right_if_asked_nicely_or_sampled(checkpoint, text, temperature)

    voting = opened(reply, tokens_per_task=30)[0].follow_ups.voting
    assert (voting.n, voting.score.value, voting.winner_gain.value) == (10, 1, 0)


@pytest.mark.parametrize(("episodes", "spent"), [(36, 36), (35, 24)])
def test_a_pairing_that_samples_runs_each_task_twice_if_that_can_be_paid_for(
    opened, episodes, spent
):
    opening, _, billed = opened(right_if_asked_nicely_or_sampled, episodes=episodes, samples=True)
    assert (billed, opening.result.n) == (spent, 12)


@pytest.mark.parametrize("confined", [True, False])
def test_a_gain_that_needs_both_halves_is_called_specialisation(opened, confined):
    def reply(checkpoint, text, temperature):
        if not text.startswith("task"):
            return "Paris, Tokyo, Cairo, Spain, Africa, Mars, ice, sun" * (
                checkpoint == "hosted" or not confined
            )
        return "yes" if "please" in text and (checkpoint == "tuned" or not confined) else "no"

    opening, said, spent = opened(reply, "tuned")
    moves = {move.part: move.gain.value for move in opening.follow_ups.transfer}
    assert moves == {"harness": not confined, "checkpoint": 0} and spent == 48
    assert specialised(opening.result, opening.follow_ups) == ("specialisation" in said) == confined
    assert ("has cost general ability: from 20.0% to 0.0%" in said) == confined
    one_half = opening.follow_ups.changed(transfer=opening.follow_ups.transfer[:1])
    assert not specialised(opening.result, one_half)


@pytest.mark.parametrize(("seconds", "mixed_n"), [(1000, None), (290, 32), (400, 64)])
def test_when_time_is_short_the_verdict_has_every_task_and_the_mixed_cells_fewer(
    rig, monkeypatch, seconds, mixed_n
):
    engine, tasks = rig(caps={"seconds": seconds}), [task(f"task {n}") for n in range(100)]
    engine.store.checkpoints.put("tuned", Checkpoint(id="tuned", kind="adapter"))
    played = []

    def play(job):
        played.append(job)
        fields = {"id": job.id, "pairing": job.pairing, "task": job.task.id, "split": job.split}
        return Episode(**fields, outcome="answered", score=float(job.pairing == winner.child))

    # Each episode takes one second.
    engine.runner.player, started = SimpleNamespace(play=play), engine.ledger._clock()
    engine.ledger._clock = lambda: started + len(played)
    monkeypatch.setattr("evaluators.holdout.frozen.episode_cost", lambda *_: Spend(seconds=100))
    seed = engine.store.next_attempt(operator="seed", pairing=engine.pairing(DIRECT))
    pairing = engine.pairing(PLEASE).changed(checkpoint="tuned")
    winner = engine.store.next_attempt(operator="adapt", pairing=pairing)
    opening = engine.frozen_test(tasks).open(seed, winner)
    assert (opening.result.n, opening.result.mixed_n) == (100, mixed_n)
    assert opening.result.gain.value == opening.result.interaction.value == 1
    assert len(played) == 200 + 2 * (mixed_n or 100)
    assert [transfer.n for transfer in opening.follow_ups.transfer] == [mixed_n or 100] * 2
