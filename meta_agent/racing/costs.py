"""Passes over the pairings that may not win because of what they cost to run.

That is one above the campaign's limits, and one that a much cheaper pairing matches on dev.
"""

from dataclasses import dataclass

from archive.records import Attempt, Pairing
from evaluators.arena import Arena
from evaluators.racing.race import MUCH_MORE, leads_by_more_than_noise
from harness_gen.briefs.brief import Aims
from meta_agent.selection.population import Population

_COMPARED = 20  # of the highest confirmed scores


def is_much_cheaper(first: Attempt, second: Attempt) -> bool:
    return MUCH_MORE * (first.tokens_per_task or 0.0) < (second.tokens_per_task or 0.0)


@dataclass(frozen=True)
class CostRules:
    population: Population
    arena: Arena
    aims: Aims

    def excess(self, pairing: Pairing, leeway: float = 1.0) -> str | None:
        """Say which limit the pairing's dev episodes are above, if any."""
        most_tokens, most_seconds = self.aims.max_tokens_per_task, self.aims.max_seconds_per_task
        if most_tokens and (tokens := self.arena.tokens_per_task(pairing)) > leeway * most_tokens:
            return f"It takes {tokens:,.0f} tokens a task, above the limit of {most_tokens:,}."
        if most_seconds and (took := self.arena.seconds_per_task(pairing)) > leeway * most_seconds:
            return f"It takes {took:.3g} s a task, above the limit of {most_seconds:g} s."
        return None

    def review_all(self) -> None:
        """Judge every scored attempt again, since the limits may have changed."""
        compared = {attempt.id for attempt in self._highest_confirmed()}
        for attempt in self.population.attempts:
            if attempt.dev_n and attempt.id not in compared:
                self._mark(attempt, self.excess(attempt.child))
        self.review_confirmed()

    def review_confirmed(self) -> None:
        """Compare the best confirmed attempts, cheapest first. Only one that stands can match."""
        standing: list[Attempt] = []
        for attempt in sorted(self._highest_confirmed(), key=lambda a: a.tokens_per_task or 0.0):
            reason = self.excess(attempt.child)
            rival = next((other for other in standing if self._matches(other, attempt)), None)
            if rival and not reason:
                reason = (
                    f"{rival.id} matches it on dev, within noise, with "
                    f"{rival.tokens_per_task:,.0f} tokens a task against "
                    f"{attempt.tokens_per_task:,.0f}."
                )
            self._mark(attempt, reason)
            if not reason:
                standing.append(attempt)

    def _highest_confirmed(self) -> list[Attempt]:
        contenders = (attempt for attempt in self.population.complete if attempt.contends)
        return sorted(contenders, key=lambda attempt: -attempt.credited_score)[:_COMPARED]

    def _matches(self, cheap: Attempt, expensive: Attempt) -> bool:
        """A saving never excuses a score below the baseline's, a collapse or more lapses."""
        baseline = self.population.baseline()
        if not is_much_cheaper(cheap, expensive) or baseline is None:
            return False
        if cheap.credited_score < baseline.credited_score - 1e-9 or cheap.one_answer_share:
            return False
        if cheap.lapses_per_task > expensive.lapses_per_task + 1e-9:
            return False
        scores = (self.arena.dev_scores(attempt.child) for attempt in (expensive, cheap))
        return not leads_by_more_than_noise(*scores)

    def _mark(self, attempt: Attempt, reason: str | None) -> None:
        if reason != attempt.passed_over:
            self.population.store.save(attempt.changed(passed_over=reason))
