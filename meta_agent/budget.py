"""Keeps the test's share of the budget out of the search's reach."""

from archive.records import Attempt, Spend
from archive.store import baseline, leader
from meta_agent.search import Search

_MARGIN = 1.15  # tokens, dollars and time are estimates; episodes are exact


def test_episodes(tasks: int, trains: bool) -> int:
    """Each of the two harnesses runs under two checkpoints, unless there can be only one."""
    return tasks * (4 if trains else 2)


def _harness_cost(search: Search, harness: str, episodes: int, attempts: list[Attempt]) -> Spend:
    """Averaged over the checkpoints that it has run under, as one race's timing is noisy."""
    costs = [
        search.arena.cost(a.child, episodes)
        for a in attempts
        if a.complete and a.child.harness == harness
    ]
    return sum(costs, Spend()) * (1 / len(costs))


def _test_cost(search: Search, attempts: list[Attempt], margin: float) -> Spend:
    trains = search.checkpoints is not None and "sft" in search.operators
    episodes = test_episodes(search.test_size, trains)
    cost = Spend()
    for attempt in (baseline(attempts), leader(attempts)):
        if attempt is not None:
            cost += _harness_cost(search, attempt.child.harness, episodes // 2, attempts)
    return (cost * margin).changed(episodes=episodes)


def hold_back_for_test(search: Search) -> None:
    search.ledger.held_back = _test_cost(search, search.store.attempts.all(), _MARGIN)


def if_testable(search: Search, child: Attempt) -> Attempt:
    """A dearer harness may take the lead only if what is left can pay for testing it."""
    others = [attempt for attempt in search.store.attempts.all() if attempt.id != child.id]
    best, attempts = leader(others), [*others, child]
    if not search.test_size or not child.parents or best is None or leader(attempts) is not child:
        return child
    if best.child.harness == child.child.harness:
        return child  # its test is the one that has been kept for all along
    if search.ledger.affords(_test_cost(search, attempts, 1.0) - search.ledger.held_back):
        return child
    detail = "It led on dev, but too little budget was left to test it. Raise it to let it count."
    return child.changed(outcome="too_costly", detail=detail)
