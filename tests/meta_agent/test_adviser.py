import json

import pytest

from archive.dialogue import Dialogue
from archive.records import Checkpoint, Harness, Pairing
from harness_gen.proposers.model import ProposerModel
from meta_agent.operators.table import build_operators
from model_ops.gateway.gateway import Gateway
from tests.meta_agent.test_loop import PlantedCheckpoints
from tests.rig import DIRECT, Scripted, tickets


@pytest.fixture
def advised(rig):
    """An archive of the base under one harness, and two adapters under another."""

    def apply(operator, *replies):
        engine, waiting = rig(train=tickets(2)), list(replies)
        model = ProposerModel(
            "adviser",
            Gateway(Scripted(lambda _: waiting.pop(0)), engine.ledger, engine.cancel),
            None,
            99,
            None,
        )
        store = engine.store
        search = engine.search(
            tickets(3, "HELDOUT"), checkpoints=PlantedCheckpoints(store), adviser=model
        )
        for key in ("aaaa", "bbbb"):
            store.checkpoints.put(key, Checkpoint(id=key, kind="adapter", parents=["base"]))
        ids = []
        for score, key in enumerate(["bbbb", "aaaa", "base"]):
            harness = store.add_harness(
                Harness(files={"harness.py": DIRECT + "#" * (key == "base")})
            )
            figures = {"outcome": "scored", "dev_score": score / 4, "dev_n": 3, "complete": True}
            pairing = Pairing(harness=harness, checkpoint=key)
            ids.insert(0, store.next_attempt(operator="seed", pairing=pairing, **figures).id)
        attempt = store.next_attempt(operator=operator, parents=ids[:2])
        child = build_operators(search)[operator].apply(attempt, [])
        return child, store.checkpoints[child.child.checkpoint], Dialogue(store, attempt.id).turns

    return apply


def test_the_model_chooses_the_checkpoint_to_try_from_figures_alone(advised):
    reply = (
        '<think>{"checkpoint": "aaaa"}</think>Well: {"checkpoint": "bbbb", "reason": "Untried."}'
    )
    child, checkpoint, (turn,) = advised("select", reply)
    assert (checkpoint.id, child.hypothesis) == ("bbbb", "Untried.")
    assert "25.0%" in turn.sent[0]["content"] and "HELDOUT" not in turn.sent[0]["content"]


def test_the_model_chooses_what_to_merge_and_how_and_is_told_of_a_bad_choice(advised):
    choice = {"method": "ties", "weights": [0.7, 0.5], "density": 0.4}
    replies = [json.dumps(choice | {"checkpoints": [first, "bbbb"]}) for first in ("base", "aaaa")]
    child, checkpoint, turns = advised("merge", *replies)
    assert "ties needs trained checkpoints" in turns[1].sent[-1]["content"]
    assert checkpoint.parents == ["aaaa", "bbbb"] and len(child.parents) == 3
    assert checkpoint.recipe.model_dump(exclude={"seed", "base"}) == choice


@pytest.mark.parametrize(
    "reply",
    [
        "The first one.",
        '{"checkpoints": ["aaaa", "nope"], "method": "linear", "weights": [1, 1]}',
        '{"checkpoints": ["aaaa", "aaaa"], "method": "linear", "weights": [1, 1]}',
        '{"checkpoints": ["aaaa", "bbbb"], "method": "linear", "weights": [NaN, 1]}',
    ],
)
def test_after_two_bad_choices_the_engine_chooses_and_says_so(advised, reply):
    child, checkpoint, turns = advised("merge", reply, reply)
    assert checkpoint.parents == ["base", "aaaa"] and len(turns) == 2
    assert "the engine chose" in child.detail
