from random import Random

import pytest

from archive.concurrency import CancelToken
from archive.dialogue import Dialogue
from harness_gen.assignment import Assignment
from tests.rig import DIRECT, tickets


@pytest.fixture
def briefed(rig):
    def brief_for(reply, train=None, harness=DIRECT):
        engine = rig(
            lambda request: reply(request.messages[-1]["content"]), train=train or tickets(24)
        )
        search = engine.search(dev=[])
        seed = engine.store.next_attempt(operator="seed", pairing=engine.pairing(harness))
        mutation = seed.changed(id="new", number=1, operator="mutate", parents=[seed.id])
        return search, search.briefer.brief(mutation, [])

    return brief_for


@pytest.fixture
def assigned(briefed):
    search, brief = briefed(lambda _: "team_0")
    attempt = search.store.next_attempt(operator="mutate")
    return search, Assignment(
        attempt, brief, Dialogue(search.store, attempt.id), Random(0), CancelToken()
    )
