"""Races an attempt's child against its parent on dev, and saves its scores.

The race itself is in evaluators/racing/race.py.
"""

import logging
from dataclasses import dataclass

import numpy as np

from archive.records import EDITS, Attempt, Outcome, Pairing
from evaluators.arena import Arena
from evaluators.racing.race import RaceResult, RaceRules, race, whole_dev
from meta_agent.budget import Budget
from meta_agent.randomness import seeded_random
from meta_agent.selection.population import Population

logger = logging.getLogger(__name__)

_RECENT = 60  # attempts whose results help to order a race's tasks
_PER_GENERATION, _PER_ATTEMPT = 0.71, 0.96  # how fast their weight decays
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
        parent_score = self.population.ranking.scores[parent.id]
        result = self._compare(attempt, parent)
        outcome: Outcome = "improved" if result.gain > 0 else "not_improved"
        logger.info("Attempt %s gained %+.3f over %s on dev.", attempt.id, result.gain, parent.id)
        self.save_scores(
            attempt.changed(
                outcome="raced_out" if result.dropped else outcome,
                dev_gain=result.gain,
                dev_score=_clamped(parent_score + result.gain),
            )
        )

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
            tokens_per_task=arena.cost(child, 100).tokens / 100,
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
            self._revise_estimates()

    def _compare(self, attempt: Attempt, parent: Attempt) -> RaceResult:
        if self.rules is None:
            return whole_dev(self.arena, attempt.child, parent.child)
        random = seeded_random(self.seed, f"race {parent.id}", attempt.number)
        relatives, worth = self._relatives(attempt, parent), attempt.worth or 0.0
        return race(self.arena, attempt.child, parent.child, relatives, worth, random, self.rules)

    def _relatives(self, attempt: Attempt, parent: Attempt) -> dict[Pairing, float]:
        """Weigh the recent pairings by how well they predict which of the parent's results flip."""
        generations, ancestor = {parent.id: 0}, parent
        while ancestor.parents and len(generations) < _RECENT:
            generations[ancestor.parents[0]] = generations[ancestor.id] + 1
            ancestor = self.population.by_id[ancestor.parents[0]]
        weights = {}
        for other in self.population.attempts[-_RECENT:]:
            if other.dev_n and other.id not in (attempt.id, parent.id):
                through_its_parent = generations.get(next(iter(other.parents), ""), 3)
                distance = generations.get(other.id, through_its_parent)
                age = abs(attempt.number - other.number)
                weights[other.child] = _PER_GENERATION**distance * _PER_ATTEMPT**age
        return weights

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
