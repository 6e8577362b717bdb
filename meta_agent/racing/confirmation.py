"""Confirms the pairings that could win, by running the dev tasks that their races left out."""

import contextlib
import logging
import math
from collections.abc import Callable
from itertools import takewhile

from archive.errors import AttemptFailed, BudgetSpent
from archive.records import Attempt, Spend
from archive.store import is_cheaper
from meta_agent.crash_guard import crash_guard
from meta_agent.racing.costs import is_much_cheaper
from meta_agent.racing.racer import Racer

logger = logging.getLogger(__name__)

# During the search, confirming may add this share to what has been spent since the last time, and
# more the larger the unconfirmed lead is.
_CONFIRMING_SHARE, _SHARE_PER_LEAD = 0.03, 0.15
_FINALISTS = 3
_POSSIBLE_TIE = 0.02
_RECENT = 40  # attempts, among which to look for a much cheaper one


class Confirmer:
    def __init__(
        self, racer: Racer, on_phase: Callable[[str], None], on_confirmed: Callable[[Attempt], None]
    ) -> None:
        self._racer, self._on_phase, self._on_confirmed = racer, on_phase, on_confirmed
        self._population, self._budget, self._ledger = (
            racer.population,
            racer.budget,
            racer.budget.ledger,
        )
        self.under_way: list[Attempt] = []

    def confirm_if_due(self, target_score: float | None) -> None:
        """Confirm what is due, unless another attempt is doing that already."""
        if self.under_way or not (due := self._due(target_score)):
            return
        self._budget.reserve_for_the_end(confirming=True)
        if self._ledger.affords(sum(map(self._budget.rest_of_dev, due), Spend())):
            self.under_way = due
            try:
                for attempt in due:
                    self._confirm(attempt)
            finally:
                self.under_way = []
        self._budget.reserve_for_the_end()

    def _due(self, target_score: float | None) -> list[Attempt]:
        """Return the top-ranked pairing if it is cheap to confirm, so there is a best to export.

        A much cheaper pairing that may tie with it is always due, since only all of dev can tell.
        """
        population = self._population
        top_ranked, best = next(iter(population.ranking.ranked), None), population.leader()
        if top_ranked is None or best is None:
            return []
        score = population.ranking.credited[top_ranked.id]
        for rival in population.attempts[-_RECENT:]:
            is_open = rival.outcome in ("improved", "not_improved") and not rival.complete
            is_cheap = is_open and is_much_cheaper(rival, top_ranked) and not rival.passed_over
            if is_cheap and population.ranking.credited[rival.id] > score - _POSSIBLE_TIE:
                return [attempt for attempt in (top_ranked, rival) if not attempt.complete]
        if top_ranked.complete or top_ranked.passed_over:
            return []
        if self._racer.costs.excess(top_ranked.child, allow_for_chance=False):
            return [top_ranked]  # If it is over a limit, so is all that would be built on it.
        later = population.attempts[population.complete[-1].number + 1 :]
        spent_since = sum(attempt.spent.episodes + (attempt.worth or 0) for attempt in later)
        share = _CONFIRMING_SHARE + _SHARE_PER_LEAD * max(score - best.credited_score, 0)
        is_cheap = self._budget.rest_of_dev(top_ranked).episodes <= share * spent_since
        return [top_ranked] if is_cheap or score >= (target_score or math.inf) else []

    def confirm_finalists(self) -> None:
        """Confirm until the top-ranked pairing has run all of dev, or the budget is spent."""
        with contextlib.suppress(BudgetSpent):
            for number in range(_FINALISTS):
                self._budget.reserve_for_the_end(confirming=True)
                for finalist in self._finalists():
                    cost = self._budget.rest_of_dev(finalist)
                    # Time was kept for the first, which is tried even if that now looks short.
                    if self._ledger.affords(cost if number else cost.changed(seconds=0)):
                        self._confirm(finalist)
                        break

    def _finalists(self) -> list[Attempt]:
        """Return those that rank above the best, or else the cheapest that may tie with it."""
        ranking, best = self._population.ranking, self._population.leader()
        if best is None:
            return []
        eligible = [attempt for attempt in ranking.ranked if not attempt.passed_over]
        if above := list(takewhile(lambda one: not one.complete, eligible)):
            return above
        least = ranking.credited[best.id] - _POSSIBLE_TIE
        level = (a for a in eligible if not a.complete and ranking.credited[a.id] > least)
        cheaper = [attempt for attempt in level if is_cheaper(attempt, best)]
        return sorted(cheaper, key=lambda attempt: attempt.tokens_per_task or 0.0)[:1]

    def _confirm(self, attempt: Attempt) -> None:
        store, arena = self._population.store, self._racer.arena
        self._on_phase(f"running {attempt.id} on the rest of dev")
        logger.info("Attempt %s runs the rest of dev.", attempt.id)
        with self._ledger.account("confirming") as account:
            try:
                with crash_guard(store, account, attempt, "confirm"):
                    arena.run_dev(attempt.child)
            except AttemptFailed as error:
                store.save(store.attempts[attempt.id].changed(outcome="invalid", detail=str(error)))
                return
            self._racer.save_confirmed(attempt.id)
        self._on_confirmed(store.attempts[attempt.id])
