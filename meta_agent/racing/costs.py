"""Passes over the pairings that may not win because of what they cost to run.

That is one above the campaign's limits, and one that a much cheaper pairing matches on dev.
"""

import math
from dataclasses import dataclass

import numpy as np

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

    def excess(self, pairing: Pairing, *, allow_for_chance: bool = True) -> str | None:
        """Say which limit the pairing is above, if any. On part of dev, that has to be clear."""
        arena, aims = self.arena, self.aims
        if not (aims.max_tokens_per_task or aims.max_seconds_per_task):
            return None
        is_a_sample = allow_for_chance and arena.dev_tried(pairing) < arena.dev_size
        tokens, seconds = arena.tokens_of_episodes(pairing), arena.latencies(pairing)
        if (most := aims.max_tokens_per_task) and tokens.size:
            margin = 2 * tokens.std() / math.sqrt(tokens.size) if is_a_sample else 0.0
            if tokens.mean() - margin > most:
                return f"It takes {tokens.mean():,.0f} tokens a task, above the limit of {most:,}."
        # Time goes by the median, because an episode that met an outage took as long as that did.
        if (most_s := aims.max_seconds_per_task) and seconds.size:
            usual = np.median(seconds)
            if (np.quantile(seconds, 0.2) if is_a_sample else usual) > most_s:
                return f"It takes {usual:.3g} s a task, above the limit of {most_s:g} s."
        return None

    def review_all(self) -> None:
        """Judge every scored attempt again, since the limits may have changed."""
        compared = {attempt.id for attempt in self._highest_confirmed()}
        for attempt in self.population.attempts:
            if attempt.dev_n and attempt.id not in compared:
                self._mark(attempt, self.excess(attempt.child))
        self.review_confirmed()
        best = self.population.leader()
        if self.aims.max_seconds_per_task and best and not self.arena.latencies(best.child).size:
            self.population.store.warn(
                "An earlier release did not time its episodes, so search.max_seconds_per_task "
                "holds only for the new pairings."
            )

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
        """Return the best, and the best of those that stand, which may be far below them."""
        contenders = (attempt for attempt in self.population.complete if attempt.contends)
        ranked = sorted(contenders, key=lambda attempt: -attempt.credited_score)
        standing = [attempt for attempt in ranked[_COMPARED:] if not attempt.passed_over]
        return ranked[:_COMPARED] + standing[:_COMPARED]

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
