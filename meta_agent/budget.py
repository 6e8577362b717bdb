"""Keeps back what the end of a campaign needs: confirming its winner, the test and the controls."""

from archive.ledger import budget_key
from archive.records import Attempt, Pairing, Spend
from evaluators.voting import votes_for
from meta_agent.search import Search

# Tokens, dollars and time are estimates; episodes are exact. Time is the least sure, and half of
# its margin may go on confirming the winner.
_MARGIN, _TIME_MARGIN = 1.15, 1.5
_CONFIRMING_MARGIN = 2  # its episodes may have to wait behind those that the deadline cut off
_FIXED_S, _LOADING_S = 2.0, 20.0  # for the controls; and for checkpoints and off-task questions
_CONTROLS = 0.1  # the most of the budget that the search leaves for them


def test_episodes(tasks: int, trains: bool) -> int:
    """Each of the two harnesses runs under two checkpoints, unless there can be only one."""
    return tasks * (4 if trains else 2)


def in_episodes(search: Search, spend: Spend, pairing: Pairing) -> float:
    """How many of the pairing's episodes it would have bought, in the unit where that is most."""
    hundred = search.arena.cost(pairing, 100)
    units = {"episodes", "tokens", "usd", *search.ledger.caps}
    prices = {unit: price for unit in units if (price := getattr(hundred, unit))}
    return max(100 * getattr(spend, unit) / price for unit, price in prices.items())


def rest_of_dev(search: Search, attempt: Attempt) -> Spend:
    arena = search.arena
    return arena.cost(attempt.child, arena.dev_size - arena.dev_tried(attempt.child))


def to_win(search: Search, parent: Attempt) -> Spend:
    """Its child has to run all of dev. What is kept for the favourite may pay for that."""
    favourite = search.standings.ranked[0]
    return search.arena.cost(parent.child, search.arena.dev_size) - rest_of_dev(search, favourite)


def _harness_cost(search: Search, harness: str, episodes: int) -> Spend:
    """Averaged over the checkpoints that it has run under, as one race's timing is noisy."""
    scored = (attempt for attempt in search.population.by_harness[harness] if attempt.dev_n)
    costs = [search.arena.cost(attempt.child, episodes) for attempt in scored]
    return sum(costs, Spend()) * (1 / len(costs))


def _weights_may_differ(search: Search, inherits: bool) -> bool:
    return search.trains or (search.checkpoints is not None and inherits)


def _test_cost(search: Search, caution: float) -> Spend:
    """Of the dearer of the two that may win. `caution` is the share of the margins to add."""
    population = search.population
    if not search.test_size or (seed := population.baseline()) is None:
        inherits = any(attempt.origin for attempt in population.by_operator["seed"])
        trains = _weights_may_differ(search, inherits)
        return Spend(episodes=test_episodes(search.test_size, trains))
    trains = _weights_may_differ(search, len(population.by_checkpoint.keys()) > 1)
    episodes = test_episodes(search.test_size, trains)
    first, *winners = (
        _harness_cost(search, attempt.child.harness, episodes // 2)
        for attempt in (seed, search.standings.ranked[0], population.leader() or seed)
    )
    cost = first + Spend(**{unit: max(getattr(w, unit) for w in winners) for unit, _ in first})
    seconds = cost.seconds * (1 + caution * (_TIME_MARGIN - 1)) + _FIXED_S + _LOADING_S * trains
    return (cost * (_MARGIN if caution else 1)).changed(episodes=episodes, seconds=seconds)


def _controls_cost(search: Search) -> Spend:
    if (seed := search.population.baseline()) is None:
        return Spend()
    best, share = search.standings.ranked[0], search.ledger.share
    # Voting can be done on part of the test. Repeats are for all of it or none.
    votes = votes_for(seed, best, search.arena.scores_state)
    voting = search.arena.cost(seed.child, (votes - 1) * search.test_size)
    repeats = _test_cost(search, 0.5) if seed.samples or best.samples else Spend()
    if share(voting + repeats) <= _CONTROLS:
        return voting + repeats
    return voting * (_CONTROLS / max(share(voting), _CONTROLS))


def hold_back(search: Search, *, confirming: bool = False) -> None:
    kept = _test_cost(search, 0.5 if confirming else 1)
    if not confirming:
        kept += _controls_cost(search)
        for favourite in search.standings.ranked[:1]:
            rest = rest_of_dev(search, favourite)
            kept += rest.changed(seconds=_CONFIRMING_MARGIN * rest.seconds)
    search.ledger.held_back = kept


def warn_if_crowded_out(search: Search) -> None:
    """For a search that the budget ended before it had scored one child."""
    if any(attempt.parents and attempt.dev_n for attempt in search.population.attempts):
        return
    for unit, cap in search.ledger.caps.items():
        if (share := getattr(search.ledger.held_back, unit) / cap) > 0.5:
            search.store.warn(
                f"The test was expected to take {share:.0%} of budget.{budget_key(unit)}, which "
                "left too little to search with. Raise the budget, or lower suite.test_size."
            )


def _is_too_costly(search: Search, child: Attempt) -> bool:
    ranked = search.standings.ranked
    if not search.test_size or not child.parents or ranked[0].id != child.id:
        return False
    if ranked[1].child.harness == child.child.harness:
        return False  # its test is the one that has been kept for all along
    needed = _test_cost(search, 0) + rest_of_dev(search, child)
    return not search.ledger.affords(needed - search.ledger.held_back)


def save_if_testable(search: Search, child: Attempt) -> None:
    """A dearer harness may take the lead only if what is left can pay for testing it."""
    search.population.put(child)  # to see where it would stand, before that is stored
    if _is_too_costly(search, child):
        detail = (
            "It led on dev, but too little budget was left to test it. Raise it to let it count."
        )
        child = child.changed(outcome="too_costly", detail=detail)
    search.store.save(child)
