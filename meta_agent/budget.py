"""Keeps the test's share of the budget out of the search's reach."""

from archive.records import Attempt, Spend
from archive.store import baseline, leader
from meta_agent.search import Search

_MARGIN = 1.15  # tokens, dollars and time are estimates; episodes are exact


def test_episodes(tasks: int, trains: bool) -> int:
    """Each of the two harnesses runs under two checkpoints, unless there can be only one."""
    return tasks * (4 if trains else 2)


def _test_cost(search: Search, attempts: list[Attempt]) -> Spend:
    trains = search.checkpoints is not None and "sft" in search.operators
    episodes = test_episodes(search.test_size, trains)
    cost = Spend()
    for attempt in (baseline(attempts), leader(attempts)):
        if attempt is not None:
            cost += search.arena.cost(attempt.child, episodes // 2) * _MARGIN
    return cost.changed(episodes=episodes)


def hold_back_for_test(search: Search) -> None:
    search.ledger.held_back = _test_cost(search, search.store.attempts.all())


def if_testable(search: Search, child: Attempt) -> Attempt:
    """A child may take the lead only if what is left of the budget can pay for testing it."""
    attempts = [a for a in search.store.attempts.all() if a.id != child.id] + [child]
    if not search.test_size or not child.parents or leader(attempts) is not child:
        return child
    if search.ledger.affords(_test_cost(search, attempts) - search.ledger.held_back):
        return child
    detail = "It led on dev, but too little budget was left to test it. Raise it to let it count."
    return child.changed(outcome="too_costly", detail=detail)
