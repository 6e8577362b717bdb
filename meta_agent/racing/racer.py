"""Races an attempt's child against its parent on dev, and saves its scores.

The race itself is in evaluators/racing/race.py.
"""

import logging
from dataclasses import dataclass

import numpy as np

from archive.records import EDITS, Attempt, Outcome
from evaluators.arena import Arena
from evaluators.racing.race import Race, RaceResult, RaceRules, Standing, measured_gain
from meta_agent.budget import Budget
from meta_agent.racing.costs import CostRules
from meta_agent.racing.relatives import Relatives
from meta_agent.randomness import seeded_random
from meta_agent.selection.population import Population

logger = logging.getLogger(__name__)

_MOST_UNSCORED_SHARE, _UNSCORED_BY_CHANCE = 0.25, 4
_COLLAPSE_EVIDENCE = 6  # tasks, before a race's few results can show a collapse
_UNMETERED_WORTH = 40  # episodes, for a proposal whose cost the ledger cannot see
_UNSCORED_CAUSES = {
    "suite_error": "scorer",
    "reset_failed": "server's reset",
    "outage": "provider, which failed on them",
}


def _clamped(score: float) -> float:
    return min(max(score, 0.0), 1.0)


@dataclass(frozen=True)
class Racer:
    population: Population
    arena: Arena
    budget: Budget
    costs: CostRules
    relatives: Relatives
    rules: RaceRules | None  # None runs every child on all of dev
    seed: int

    def race(self, attempt: Attempt, *, proposer_is_metered: bool) -> None:
        parent = self.population.parents_of(attempt)[0]
        if attempt.worth is None:  # A child that cost more to make gets a longer race.
            spent = self.budget.ledger.account(attempt.id).total()
            worth = self.budget.in_episodes(spent, parent.child)
            if attempt.operator in EDITS and not proposer_is_metered:
                worth = max(worth, _UNMETERED_WORTH)
            attempt = self.population.store.save(attempt.changed(worth=worth))
        result = self._compare(attempt, parent)
        self._confirm_if_it_ran_all_of_dev(parent.id)
        parent_score = self.population.ranking.scores[parent.id]
        outcome: Outcome = "improved" if result.gain > 0 else "not_improved"
        logger.info("Attempt %s gained %+.3f over %s on dev.", attempt.id, result.gain, parent.id)
        self.save_scores(
            attempt.changed(
                outcome="raced_out" if result.dropped else outcome,
                dev_gain=result.gain,
                dev_score=_clamped(parent_score + result.gain),
            )
        )

    def save_confirmed(self, key: str) -> None:
        """Save an attempt that has now run all of dev, with its measured gain if there is one."""
        attempt = self.population.by_id[key]
        parent = self.population.parents_of(attempt)[0]
        if parent.complete:
            gain = measured_gain(*(self.arena.dev_scores(one.child) for one in (attempt, parent)))
            outcome = "improved" if gain > 0 else "not_improved"
            attempt = attempt.changed(dev_gain=gain, outcome=outcome)
        self.save_scores(attempt)

    def _confirm_if_it_ran_all_of_dev(self, key: str) -> None:
        """A parent runs tasks in its children's races, and so may come to have run them all."""
        attempt = self.population.by_id[key]
        is_ranked = attempt.outcome in ("improved", "not_improved", "raced_out")
        has_run_all = self.arena.dev_tried(attempt.child) == self.arena.dev_size
        if is_ranked and has_run_all and not attempt.complete:
            self.save_confirmed(key)

    def save_scores(self, attempt: Attempt) -> None:
        """Save the attempt with the figures of all the dev episodes that it has by now."""
        arena, store, child = self.arena, self.population.store, attempt.child
        if problem := self._unscored_problem(attempt):
            unranked = {} if attempt.dev_n else {"dev_score": None, "dev_gain": None}
            store.save(attempt.changed(outcome="invalid", detail=problem, **unranked))
            return
        scores, complete = arena.dev_scores(child), arena.dev_tried(child) == arena.dev_size
        suspected = any(one.one_answer_share for one in self.population.parents_of(attempt))
        evidence = 1 if complete or suspected else _COLLAPSE_EVIDENCE
        attempt = attempt.changed(
            dev_score=float(np.nanmean(scores)) if complete else attempt.dev_score,
            dev_n=int((~np.isnan(scores)).sum()),
            complete=complete,
            mismatch_rate=arena.mismatch_rate(child),
            samples=arena.samples(child),
            tokens_per_task=arena.tokens_per_task(child),
            passed_over=self.costs.excess(child),
            lapses_per_task=arena.lapses_per_task(child),
            one_answer_share=arena.one_answer_share(child, evidence),
        )
        self.population.put(attempt)  # This shows where it would rank, before that is stored.
        if self.budget.is_too_costly(attempt):
            detail = "It led on dev, but too little budget was left to test it. Raise the budget."
            attempt = attempt.changed(outcome="too_costly", detail=detail)
        store.save(attempt)
        if complete:
            self._rescore_on_common_tasks()
            self.costs.review_confirmed()
            self._revise_estimates()

    def _compare(self, attempt: Attempt, parent: Attempt) -> RaceResult:
        """Run the batches that the race asks for, until it has a result."""
        arena, pair = self.arena, [attempt.child, parent.child]
        if self.rules is None:
            arena.run_dev_together(pair, range(arena.dev_size))
            return RaceResult(measured_gain(*map(arena.dev_scores, pair)), dropped=False)
        race = Race(
            arena.dev_scores(parent.child),
            self.relatives.flip_rates(attempt, parent),
            self.relatives.earlier_races(attempt),
            attempt.worth or 0.0,
            seeded_random(self.seed, f"race {parent.id}", attempt.number),
            self.rules,
        )
        standing = self._standing(attempt, parent, tried=0)
        while True:
            batch = race.next_batch(standing, arena.smallest_batch)
            arena.run_dev_together(pair, batch)  # The parent's stored episodes cost nothing.
            standing = self._standing(attempt, parent, standing.tried + len(batch))
            if result := race.result(standing):
                return result
            if self.costs.excess(attempt.child) and not parent.passed_over:
                return RaceResult(0.0, dropped=True)

    def _standing(self, attempt: Attempt, parent: Attempt, tried: int) -> Standing:
        arena = self.arena
        return Standing(
            child=arena.dev_scores(attempt.child),
            parent=arena.dev_scores(parent.child),
            tried=tried,
            child_tokens=arena.tokens_per_task(attempt.child),
            parent_tokens=arena.tokens_per_task(parent.child),
        )

    def _unscored_problem(self, attempt: Attempt) -> str | None:
        """Return why the child's unscored episodes rule it out, if they do."""
        arena, child = self.arena, attempt.child
        unscored, tried = arena.unscored(child), arena.dev_tried(child)
        if len(unscored) > max(_MOST_UNSCORED_SHARE * tried, min(_UNSCORED_BY_CHANCE, tried - 1)):
            cause = next(text for end, text in _UNSCORED_CAUSES.items() if end in unscored.values())
            return f"{len(unscored)} of its dev episodes could not be scored. Check the {cause}."
        dodged = [position for position, end in unscored.items() if end != "reset_failed"]
        if not dodged or not attempt.parents:
            return None
        theirs = arena.run_dev(self.population.parents_of(attempt)[0].child, dodged)
        if 0 < np.nansum(arena.dev_scores(child) - theirs) <= np.nansum(theirs[dodged]):
            cause = (
                "drawing server errors" if "outage" in unscored.values() else "breaking the scorer"
            )
            return f"It leads only by {cause} on tasks that its parent solves."
        return None

    def _rescore_on_common_tasks(self) -> None:
        """Leave a dev task that one contender has no score for out of every contender's score."""
        contenders = [attempt for attempt in self.population.complete if attempt.contends]
        if all(attempt.dev_n == self.arena.dev_size for attempt in contenders):
            return
        scores = np.array([self.arena.dev_scores(attempt.child) for attempt in contenders])
        common = scores[:, ~np.isnan(scores).any(axis=0)]
        if common.size:
            for attempt, row in zip(contenders, common, strict=True):
                rescored = attempt.changed(dev_score=float(row.mean()), dev_n=len(row))
                self.population.store.save(rescored)

    def _revise_estimates(self) -> None:
        """Store the estimated scores again, since one that they rest on has just been measured."""
        scores = self.population.ranking.scores
        for attempt in self.population.attempts:
            if attempt.id in scores and _clamped(scores[attempt.id]) != attempt.dev_score:
                self.population.store.save(attempt.changed(dev_score=_clamped(scores[attempt.id])))
