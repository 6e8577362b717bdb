import threading

import pytest

from archive.concurrency import CancelToken, as_finished, in_background
from archive.database import Database
from archive.errors import BudgetSpent, Stopped
from archive.ledger import Ledger, spent_on
from archive.records import Spend


def test_spend_and_time_carry_over_a_restart(tmp_path):
    database, now = Database(tmp_path, writable=True), [0.0]
    first = Ledger(database, {}, lambda: now[0])
    with first.account("a"):
        now[0] = 30.0
        first.charge(Spend(episodes=2, tokens=50))
    now[0] = 1000.0  # the time between runs is not billed
    second = Ledger(database, {"tokens": 60, "seconds": 40}, lambda: now[0])
    assert second.left() == {"tokens": 10, "seconds": 10}
    assert spent_on(database, "a") == Spend(episodes=2, tokens=50, seconds=30)
    now[0] += 11
    with pytest.raises(BudgetSpent, match="minutes"):
        second.require(Spend())


def test_two_accounts_that_are_open_at_once_get_their_own_spend_and_share_the_time(tmp_path):
    now, both_open = [0.0], threading.Barrier(2)
    ledger = Ledger(Database(tmp_path, writable=True), {}, lambda: now[0])

    def work(tokens):
        with ledger.account(f"spends {tokens}"):
            both_open.wait(30)
            now[0] = 10.0
            in_background(lambda: ledger.charge(Spend(tokens=tokens))).result(30)
            both_open.wait(30)

    list(as_finished(work, [1, 2], 2))
    assert ledger.account("spends 1").total() == Spend(tokens=1, seconds=5)
    assert ledger.account("spends 2").total() == Spend(tokens=2, seconds=5)


def test_a_token_cancels_its_own_work_and_that_of_its_children_only():
    run = CancelToken()
    first, second = CancelToken(run.check), CancelToken(run.check)
    first.cancel(Stopped("one attempt"))
    second.check()
    run.cancel(Stopped("the whole run"))
    for token, reason in ((first, "one attempt"), (second, "the whole run")):
        with pytest.raises(Stopped, match=reason):
            token.check()


def test_the_share_held_back_cannot_be_spent(tmp_path):
    ledger = Ledger(Database(tmp_path, writable=True), {"episodes": 10})
    ledger.held_back = Spend(episodes=8)
    ledger.require(Spend(episodes=2))
    with pytest.raises(BudgetSpent, match="episodes"):
        ledger.require(Spend(episodes=3))


def test_calls_side_by_side_fill_the_cap_without_passing_it(tmp_path):
    ledger = Ledger(Database(tmp_path, writable=True), {"tokens": 100})

    def call(_):
        ledger.settle(ledger.reserve(Spend(tokens=30), Spend(tokens=10)), Spend(tokens=10))

    with pytest.raises(BudgetSpent):
        list(as_finished(call, range(50), 8))
    assert ledger.spent.tokens == 80


def test_a_call_in_flight_at_a_kill_is_not_billed_but_counts_against_the_cap(tmp_path):
    database = Database(tmp_path, writable=True)
    Ledger(database, {"tokens": 100}).reserve(Spend(tokens=90), Spend(tokens=25))
    continued = Ledger(database, {"tokens": 100})
    assert (continued.spent.tokens, continued.left()) == (0, {"tokens": 75})


def test_a_reply_that_comes_after_it_was_given_up_on_is_billed_once(tmp_path):
    ledger = Ledger(Database(tmp_path, writable=True), {"tokens": 100})
    ledger.abandon(hold := ledger.reserve(Spend(tokens=90), Spend(tokens=25)))
    assert ledger.left() == {"tokens": 75}
    ledger.settle(hold, Spend(tokens=40))
    assert (ledger.spent.tokens, ledger.left()) == (40, {"tokens": 60})


def test_a_bill_and_what_it_bought_are_stored_together_or_not_at_all(tmp_path):
    database = Database(tmp_path, writable=True)

    def store_and_fail():
        database.write("INSERT INTO notes VALUES (?, ?)", [("a", "{}")])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Ledger(database, {}).charge(Spend(episodes=1), store_and_fail)
    assert (spent_on(database), database.rows("SELECT * FROM notes")) == (Spend(), [])
