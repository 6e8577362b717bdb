"""Many threads asking for episodes at once."""

import threading
from itertools import groupby

import pytest

from archive.concurrency import as_finished, in_background
from archive.errors import BudgetSpent, Stopped
from archive.ledger import spent_on
from model_ops.checkpoints.device import Device
from tests.meta_agent.stand_in import SEED, Player, knowing
from tests.rig import Rig, tickets

TASKS = tickets(16)


@pytest.fixture
def engine(tmp_path):
    made = Rig(tmp_path, None, caps={"episodes": 10})
    made.runner.player = Player(seconds=0.02)
    return made


def test_two_threads_that_ask_for_the_same_episodes_share_them(engine):
    def ask(name):
        with engine.ledger.account(name):
            return engine.runner.run(engine.pairing(SEED), TASKS[:8], "dev")

    first, second = as_finished(ask, ["a", "b"], 2)
    assert first == second and len(engine.runner.player.played) == 8
    assert sorted(spent_on(engine.database, name).episodes for name in "ab") == [0, 8]


def test_two_batches_that_each_fit_the_cap_do_not_pass_it_together(engine):
    with pytest.raises(BudgetSpent):
        list(
            as_finished(
                lambda part: engine.runner.run(engine.pairing(SEED), part, "dev"),
                [TASKS[:8], TASKS[8:]],
                2,
            )
        )
    assert len(engine.runner.player.played) == engine.ledger.spent.episodes == 8


def test_the_concurrency_holds_for_all_callers_together(engine):
    engine.ledger.caps.clear()
    pairings = [engine.pairing(knowing(str(number))) for number in range(6)]
    list(as_finished(lambda one: engine.runner.run(one, TASKS[:3], "dev"), pairings, 6))
    assert engine.runner.player.most_at_once == engine.runner.concurrency


def test_a_failed_batch_gives_back_the_episodes_that_it_never_started(engine):
    def stop(job):
        raise Stopped("The sandbox keeps dying.")

    engine.runner.player.play = stop
    with pytest.raises(Stopped):
        engine.runner.run(engine.pairing(SEED), TASKS[:10], "dev")
    assert engine.ledger.left() == {"episodes": 10} and engine.runner.queue.spare == 4


def test_work_that_waits_for_the_device_is_grouped_by_checkpoint_and_training_has_it_alone(engine):
    engine.ledger.caps.clear()
    engine.runner.device = device = Device()
    pairings = [engine.pairing(knowing(str(n))).changed(checkpoint="ab"[n % 2]) for n in range(6)]
    with device.alone(lambda: None):
        asked = [
            in_background(lambda p=p: engine.runner.run(p, TASKS[:3], "dev")) for p in pairings
        ]
        while device._users.total() < 7:
            threading.Event().wait(0.01)
        assert not engine.runner.player.played
    assert all(len(future.result(20)) == 3 for future in asked)
    order = [job.pairing.checkpoint for job in engine.runner.player.played]
    assert len(list(groupby(order))) == 2
