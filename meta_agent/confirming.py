"""Runs the rest of dev for the pairings that could win."""

import contextlib
import math
from itertools import takewhile

from archive.errors import AttemptFailed, BudgetSpent
from archive.records import Attempt
from archive.store import is_cheaper
from evaluators.race import whole_dev
from meta_agent.budget import hold_back, rest_of_dev
from meta_agent.deaths import guarded
from meta_agent.scoring import save_scores
from meta_agent.search import Search

# The favourite is confirmed during the search once that adds this little to what has been spent
# since the last confirmation, or sooner if it is far ahead. It keeps the best so far fit to export.
_CONFIRMING_SHARE, _PER_LEAD = 0.04, 0.8
_FINALISTS = 3
_NEAR = 0.02


def _confirm(search: Search, attempt: Attempt) -> None:
    search.on_phase("confirming")
    search.ledger.open_account("confirming")
    try:
        with guarded(search, attempt):
            search.arena.run_dev(attempt.child)
    except AttemptFailed as error:
        search.store.save(attempt.changed(outcome="invalid", detail=str(error)))
        return
    parent = search.parents_of(attempt)[0]
    if parent.complete:
        gain = whole_dev(search.arena, attempt.child, parent.child).gain
        attempt = attempt.changed(dev_gain=gain, outcome="improved" if gain > 0 else "not_improved")
    save_scores(search, attempt)
    search.on_confirmed(search.store.attempts[attempt.id])


def confirm_if_due(search: Search) -> None:
    population = search.population
    favourite, best = next(iter(search.standings.ranked), None), population.leader()
    if favourite is None or best is None or favourite.complete:
        return
    later = population.attempts[population.complete[-1].number + 1 :]
    since = sum(attempt.spent.episodes + (attempt.worth or 0) for attempt in later)
    standing, missing = search.standings.credited[favourite.id], rest_of_dev(search, favourite)
    share = _CONFIRMING_SHARE + _PER_LEAD * (standing - best.credited_score)
    if missing.episodes <= share * since or standing >= (search.target_score or math.inf):
        hold_back(search, confirming=True)
        if search.ledger.affords(missing):
            _confirm(search, favourite)


def _finalists(search: Search) -> list[Attempt]:
    """Those that stand above the leader, or else the cheapest that may tie with it."""
    scores, order = search.standings.credited, search.standings.ranked
    if (best := search.population.leader()) is None:
        return []
    if above := list(takewhile(lambda one: not one.complete, order)):
        return above
    level = (a for a in order if not a.complete and scores[a.id] > scores[best.id] - _NEAR)
    cheaper = [attempt for attempt in level if is_cheaper(attempt, best)]
    return sorted(cheaper, key=lambda attempt: attempt.tokens_per_task or 0.0)[:1]


def confirm_finalists(search: Search) -> None:
    """Until the one that stands highest has run all of dev, or nothing more can be paid for."""
    with contextlib.suppress(BudgetSpent):
        for number in range(_FINALISTS):
            hold_back(search, confirming=True)
            for finalist in _finalists(search):
                cost = rest_of_dev(search, finalist)
                # Time was kept for the first, which is tried even if that now looks short.
                if search.ledger.affords(cost if number else cost.changed(seconds=0)):
                    _confirm(search, finalist)
                    break
