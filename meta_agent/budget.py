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
    inherits = len({attempt.child.checkpoint for attempt in attempts if attempt.pairing}) > 1
    trains = search.checkpoints is not None and ("sft" in search.operators or inherits)
    episodes = test_episodes(search.test_size, trains)
    cost = Spend()
    for attempt in (baseline(attempts), leader(attempts)):
        if attempt is not None:
            cost += _harness_cost(search, attempt.child.harness, episodes // 2, attempts)
    return (cost * margin).changed(episodes=episodes)


def hold_back_for_test(search: Search) -> None:
    search.ledger.held_back = _test_cost(search, search.store.attempts.all(), _MARGIN)


def warn_if_crowded_out(search: Search) -> None:
    """For a search that the budget ended before it had scored one child."""
    if any(attempt.parents and attempt.dev_n for attempt in search.store.attempts.all()):
        return
    for unit, cap in search.ledger.caps.items():
        if (share := getattr(search.ledger.held_back, unit) / cap) > 0.5:
            name = "minutes" if unit == "seconds" else unit
            search.store.warn(
                f"The test was expected to take {share:.0%} of budget.{name}, which left too "
                "little to search with. Raise the budget, or lower suite.test_size."
            )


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
