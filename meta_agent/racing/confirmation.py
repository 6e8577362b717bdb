"""Confirms the pairings that could win, by running the dev tasks that their races left out."""

import contextlib
import logging
import math
from collections.abc import Callable
from itertools import takewhile

from archive.errors import AttemptFailed, BudgetSpent
from archive.records import Attempt
from archive.store import is_cheaper
from evaluators.racing.race import whole_dev
from meta_agent.crash_guard import crash_guard
from meta_agent.racing.racer import Racer

logger = logging.getLogger(__name__)

# During the search, confirming may add this share to what has been spent since the last time, and
# more the larger the unconfirmed lead is.
_CONFIRMING_SHARE, _SHARE_PER_LEAD = 0.04, 0.8
_FINALISTS = 3
_POSSIBLE_TIE = 0.02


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

    def confirm_if_due(self, target_score: float | None) -> None:
        """Confirm the top-ranked pairing if that is cheap, so that there is a best to export."""
        population = self._population
        top_ranked, best = next(iter(population.ranking.ranked), None), population.leader()
        if top_ranked is None or best is None or top_ranked.complete:
            return
        later = population.attempts[population.complete[-1].number + 1 :]
        spent_since = sum(attempt.spent.episodes + (attempt.worth or 0) for attempt in later)
        score, cost = (
            population.ranking.credited[top_ranked.id],
            self._budget.rest_of_dev(top_ranked),
        )
        share = _CONFIRMING_SHARE + _SHARE_PER_LEAD * (score - best.credited_score)
        if cost.episodes <= share * spent_since or score >= (target_score or math.inf):
            self._budget.reserve_for_the_end(confirming=True)
            if self._ledger.affords(cost):
                self._confirm(top_ranked)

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
        if above := list(takewhile(lambda one: not one.complete, ranking.ranked)):
            return above
        least = ranking.credited[best.id] - _POSSIBLE_TIE
        level = (a for a in ranking.ranked if not a.complete and ranking.credited[a.id] > least)
        cheaper = [attempt for attempt in level if is_cheaper(attempt, best)]
        return sorted(cheaper, key=lambda attempt: attempt.tokens_per_task or 0.0)[:1]

    def _confirm(self, attempt: Attempt) -> None:
        store, arena = self._population.store, self._racer.arena
        self._on_phase(f"running {attempt.id} on the rest of dev")
        logger.info("Attempt %s runs the rest of dev.", attempt.id)
        with self._ledger.account("confirming"):
            try:
                with crash_guard(store, self._ledger, attempt, "confirm"):
                    arena.run_dev(attempt.child)
            except AttemptFailed as error:
                store.save(attempt.changed(outcome="invalid", detail=str(error)))
                return
            parent = self._population.parents_of(attempt)[0]
            if parent.complete:
                gain = whole_dev(arena, attempt.child, parent.child).gain
                outcome = "improved" if gain > 0 else "not_improved"
                attempt = attempt.changed(dev_gain=gain, outcome=outcome)
            self._racer.save_scores(attempt)
        self._on_confirmed(store.attempts[attempt.id])
