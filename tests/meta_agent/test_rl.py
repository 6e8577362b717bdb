"""The operator's loop, with a scripted model and a trainer that only takes notes."""

import itertools

import pytest

from archive.episodes import Sampled
from archive.errors import AttemptFailed, Stopped
from archive.records import Checkpoint
from meta_agent.operators.table import build_operators
from meta_agent.training.settings import RlSettings
from tests.rig import DIRECT, Rig, task


class Trainer:
    def __init__(self, store):
        self.store, self.calls, self.stops_at = store, [], None
        self.error = Stopped("Interrupted.")

    def train(self, parent, rows, *_, **__):
        if len(self.calls) == self.stops_at:
            raise self.error
        self.calls.append((parent, rows))
        made = Checkpoint(id=f"step{len(self.calls)}", kind="adapter", parents=[parent])
        self.store.checkpoints.put(made.id, made)
        return made


def prepared(folder, sandbox, replies):
    def reply(_):
        text = next(replies)
        return {"text": text, "sampled": Sampled(prompt_ids=[1], completion_ids=[len(text)])}

    rig = Rig(folder, sandbox, reply, train=[task("Well?")])
    rig.store.checkpoints.put("warm", Checkpoint(id="warm", kind="adapter", parents=["hosted"]))
    search = rig.search([], checkpoints=Trainer(rig.store), rl=RlSettings(steps=3, samples=4))
    cold = rig.store.next_attempt(operator="seed", pairing=rig.pairing(DIRECT))
    warm = rig.store.next_attempt(operator="sft", pairing=cold.child.changed(checkpoint="warm"))
    rl = build_operators(search)["rl"]
    assert rl.parents(cold) is None and rl.parents(warm) == [warm]
    return rig, search, rig.store.next_attempt(operator="rl", parents=[warm.id])


def apply(search, attempt):
    return build_operators(search)["rl"].apply(attempt, [])


def test_each_step_samples_the_weights_of_the_last_and_a_stop_repeats_nothing(tmp_path, sandbox):
    rig, search, attempt = prepared(tmp_path, sandbox, itertools.cycle(["yes", "no"]))
    search.checkpoints.stops_at = 1
    with pytest.raises(Stopped):
        apply(search, attempt)
    search.checkpoints.stops_at = None
    assert apply(search, attempt).child.checkpoint == "step3"
    assert [parent for parent, _ in search.checkpoints.calls] == ["warm", "step1", "step2"]
    assert len(rig.provider.requests) == 12 and {r.temperature for r in rig.provider.requests} == {
        1
    }
    for parent, rows in search.checkpoints.calls:
        assert {row.completion_ids[0]: source.advantage for source, row in rows} == {3: 2, 2: -2}
        assert {rig.runner.log.get(source.episode).pairing.checkpoint for source, _ in rows} == {
            parent
        }


def test_samples_that_are_all_alike_fail_the_attempt(tmp_path, sandbox):
    _, search, attempt = prepared(tmp_path, sandbox, itertools.repeat("yes"))
    with pytest.raises(AttemptFailed, match="nothing was learned"):
        apply(search, attempt)


def test_a_late_step_that_fails_keeps_the_earlier_ones(tmp_path, sandbox):
    _, search, attempt = prepared(tmp_path, sandbox, itertools.cycle(["yes", "no"]))
    search.checkpoints.stops_at, search.checkpoints.error = 2, AttemptFailed("It diverged.")
    made = apply(search, attempt)
    assert (made.child.checkpoint, made.detail) == ("step2", "Step 3 failed: It diverged.")
