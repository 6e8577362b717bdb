"""Chooses the next operator and its parents, or says why the search is over.

The choice of operator is a bandit. Each is tried once, and is then drawn by its yield: how far it
has lately raised the best score for each unit of budget. Rounds of SFT on references are the
exception for as long as they pay (see meta_agent/training/pacing.py).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

from archive.ledger import Ledger
from archive.records import Attempt, Spend
from meta_agent.operators.base import Operator
from meta_agent.randomness import seeded_random
from meta_agent.search import Heuristics
from meta_agent.selection.parents import pick_parent
from meta_agent.selection.population import Population
from meta_agent.training.pacing import ROUNDS, Pacing

_MOST_UNSCORED_IN_A_ROW = 10  # attempts
_OPTIMISM = 0.02  # the gain that an operator is credited with before it has earned any
_DECAY = 0.85  # of an operator's record at each new use, so that one which stalls gives way
_REMEMBERED = 200  # uses, beyond which the decay leaves nothing
_LEAST_COST = 1e-3  # as a share of the budget
_PARENTS_TRIED = 12


class SearchOver(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason  # the report's stop_reason


@dataclass(frozen=True)
class Scheduler:
    population: Population
    ledger: Ledger
    operators: Mapping[str, Operator]
    heuristics: Heuristics
    seed: int
    patience: int | None = None
    target_score: float | None = None
    pacing: Pacing | None = None

    def choose(self) -> tuple[str, list[Attempt]]:
        """Return the first operator in the drawn order that applies and can be paid for."""
        self._stop_if_over()
        random = seeded_random(self.seed, "choose", len(self.population.attempts))
        unaffordable = Spend()
        for name in self.order(random) if self.population.ranking.ranked else []:
            operator = self.operators[name]
            for candidate in self._candidate_parents(name, random):
                if parents := operator.parents(candidate):
                    needed = operator.least_cost(parents[0])
                    if self.ledger.affords(needed):
                        return name, parents
                    unaffordable = needed  # A cheaper parent may still do.
        self.ledger.require(unaffordable)
        raise SearchOver("no_operator_applies")

    def order(self, random: Random) -> list[str]:
        """Return the untried operators, and then the rest in an order drawn by their yields."""
        drawn = [name for name, operator in self.operators.items() if operator.makes_a_child]
        untried = [name for name in drawn if not self.population.by_operator[name]]
        waits = {
            name: random.expovariate(self._yield(name) ** self.heuristics.greed)
            for name in drawn
            if name not in untried
        }
        order = untried + sorted(waits, key=waits.__getitem__)
        if self.pacing and self.pacing.pays():
            rounds, others = (
                [n for n in ROUNDS if n in order],
                [n for n in order if n not in ROUNDS],
            )
            order = rounds + others if self.pacing.is_due() else others + rounds
        # An operator that only makes tasks has no yield, so it goes just before training.
        place = next((at for at, name in enumerate(order) if self.operators[name].trains), 0)
        order[place:place] = [name for name in self.operators if name not in drawn]
        return order

    def _yield(self, name: str) -> float:
        advances, gain, cost = self.population.ranking.advances, 0.0, 0.0
        for attempt in self.population.by_operator[name][-_REMEMBERED:]:
            gain = _DECAY * gain + advances.get(attempt.id, 0.0)
            cost = _DECAY * cost + self.ledger.share(attempt.spent) + _LEAST_COST
        return (_OPTIMISM + gain) / cost

    def _candidate_parents(self, name: str, random: Random) -> Sequence[Attempt]:
        ranked = self.population.ranking.ranked
        if self.pacing and self.pacing.is_starved():
            return ranked[:1]  # A weaker parent's child would hardly catch up with the next round.
        if count := self.operators[name].top_parents:
            return list(islice((one for one in ranked if one.outcome != "raced_out"), count))
        if not self.population.by_operator[name]:
            return ranked[:_PARENTS_TRIED]  # A first use is on the best that it applies to.
        drawn = pick_parent(ranked, self.heuristics.top_parent_share, random)
        return [drawn, *ranked[:_PARENTS_TRIED]]

    def _stop_if_over(self) -> None:
        population = self.population
        attempts, best = population.attempts, population.leader()
        if best and best.credited_score == 1:
            raise SearchOver("perfect_dev_score")
        if best and self.target_score and best.credited_score >= self.target_score - 1e-9:
            raise SearchOver("target_score")
        if best and self.patience:
            last_seed = population.by_operator["seed"][-1]
            last_progress = max(population.ranking.ranked[0].number, last_seed.number)
            if len(attempts) - 1 - last_progress >= self.patience:
                raise SearchOver("patience")
        recent = attempts[max(population.resumed_at, len(attempts) - _MOST_UNSCORED_IN_A_ROW) :]
        if len(recent) == _MOST_UNSCORED_IN_A_ROW and not any(one.dev_n for one in recent):
            population.store.warn(
                f"{len(recent)} attempts in a row gave nothing to score. The last one ended with: "
                f"{recent[-1].detail}"
            )
            raise SearchOver("barren")
