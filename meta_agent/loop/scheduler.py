"""Chooses the next operator and its parents, or says why the search is over.

The choice of operator is a bandit. Each is tried once, and is then drawn by its yield: how far it
has lately raised the best score for each unit of budget. Rounds of SFT on references are the
exception for as long as they pay (see meta_agent/training/pacing.py). Before any of those come the
steps that the `agent` proposer has asked for, and the joining of edits that won side by side.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import Any, NamedTuple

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
_UNDECIDED = ("unfinished", "delegated")
_COMBINING = {"crossover", "join"}
_STALLED_AFTER = 12  # edits of the top-ranked pairing


class SearchOver(Exception):
    """Signals that no attempt should begin. Those in flight may still change that."""

    def __init__(self, reason: str, *, at_once: bool = False, warning: str = "") -> None:
        super().__init__(reason)
        self.reason = reason  # the report's stop_reason
        self.at_once = at_once  # whether to leave the attempts in flight unfinished
        self.warning = warning


class Choice(NamedTuple):
    operator: str
    parents: list[Attempt]
    requester: Attempt | None = None

    @property
    def fields(self) -> dict[str, Any]:
        """The fields of the new attempt."""
        fields = {"operator": self.operator, "parents": [parent.id for parent in self.parents]}
        if self.requester is None:
            return fields
        return fields | {"move": self.requester.move, "requested_by": self.requester.id}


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
    on_request: Mapping[str, Operator] = field(default_factory=dict)  # for the proposer's moves

    def choose(self, committed: Spend | None = None) -> Choice:
        """Return the first choice that applies, and that can be paid for after `committed`."""
        unaffordable = Spend()
        for choice in self._choices():
            operator = self.operators.get(choice.operator) or self.on_request[choice.operator]
            needed = operator.least_cost(choice.parents[0]) + (committed or Spend())
            if self.ledger.affords(needed):
                return choice
            unaffordable = needed  # A cheaper parent may still do.
        self.ledger.require(unaffordable)
        raise SearchOver("no_operator_applies")

    def _choices(self) -> Iterator[Choice]:
        population = self.population
        for requester in population.by_outcome["delegated"]:
            move = requester.move
            if move and not population.by_requester[requester.id] and self._is_free(move.operator):
                parents = [population.by_id[key] for key in move.parents]
                if move.operator in self.on_request:
                    yield Choice(move.operator, parents, requester)
        if (join := self.operators.get("join")) and self._is_free("join"):
            for top_ranked in population.ranking.ranked[:1]:
                if parents := join.parents(top_ranked) or []:
                    yield Choice("join", parents)
        self._stop_if_stalled()
        random = seeded_random(self.seed, "choose", len(population.attempts))
        for name in self.order(random) if population.ranking.ranked else []:
            if self._is_worth_waiting_for(name):
                raise SearchOver("training")
            for candidate in self._candidate_parents(name, random) if self._is_free(name) else []:
                if parents := self.operators[name].parents(candidate) or []:
                    yield Choice(name, parents)

    def _is_worth_waiting_for(self, name: str) -> bool:
        """Return whether to wait for a round that is in flight, as the next choice is another.

        Unless time is scarce, edits would meanwhile spend a budget that training does more with.
        """
        busy = (
            self.on_request.get(one.operator) for one in self.population.by_outcome["unfinished"]
        )
        is_training = any(one and (one.trains or not one.makes_a_child) for one in busy)
        return is_training and self.operators[name].trains and not self.ledger.time_is_scarcest

    def _is_free(self, name: str) -> bool:
        """Edits overlap freely. Only one attempt at a time combines them, or works on weights."""
        busy = {attempt.operator for attempt in self.population.by_outcome["unfinished"]}
        if name in _COMBINING:
            return not busy & _COMBINING
        return name == "mutate" or busy <= {"mutate", *_COMBINING}

    def order(self, random: Random) -> list[str]:
        """Return the untried operators, and then the rest in an order drawn by their yields."""
        drawn = [n for n, one in self.operators.items() if one.makes_a_child and n != "join"]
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
        order[place:place] = [n for n, one in self.operators.items() if not one.makes_a_child]
        return order

    def _yield(self, name: str) -> float:
        advances, gain, cost = self.population.ranking.advances, 0.0, 0.0
        for attempt in self.population.by_operator[name][-_REMEMBERED:]:
            if attempt.outcome != "unfinished":
                gain = _DECAY * gain + advances.get(attempt.id, 0.0)
                cost = _DECAY * cost + self.ledger.share(attempt.spent) + _LEAST_COST
        return (_OPTIMISM + gain) / max(cost, _LEAST_COST)

    def _candidate_parents(self, name: str, random: Random) -> Sequence[Attempt]:
        ranked = self.population.ranking.ranked
        if self.pacing and self.pacing.is_starved():
            return ranked[:1]  # A weaker parent's child would hardly catch up with the next round.
        if count := self.operators[name].top_parents:
            return list(islice((one for one in ranked if one.outcome != "raced_out"), count))
        if not self.population.by_operator[name]:
            return ranked[:_PARENTS_TRIED]  # A first use is on the best that it applies to.
        return [self._drawn_parent(random), *ranked[:_PARENTS_TRIED]]

    def _drawn_parent(self, random: Random) -> Attempt:
        """Return the top-ranked pairing, or now and then another once its edits have stalled."""
        population = self.population
        ranked, seed = population.ranking.ranked, population.baseline()
        # A seed that is over a cost limit cannot win, but a cheaper version of it may.
        is_better = seed and seed.credited_score > population.ranking.credited[ranked[0].id]
        if seed and is_better and random.random() < 0.5:
            return seed
        has_stalled = len(population.edits_of[ranked[0].id]) >= _STALLED_AFTER
        return pick_parent(ranked, self.heuristics.top_parent_share if has_stalled else 1, random)

    def stop_if_the_goal_is_reached(self) -> None:
        best = self.population.leader()
        seeds_are_scored = all(one.parents for one in self.population.by_outcome["unfinished"])
        if best is None or best.passed_over or not best.recorded or not seeds_are_scored:
            return
        if best.credited_score == 1:
            raise SearchOver("perfect_dev_score", at_once=True)
        if self.target_score and best.credited_score >= self.target_score - 1e-9:
            raise SearchOver("target_score", at_once=True)

    def _stop_if_stalled(self) -> None:
        population = self.population
        attempts = population.attempts
        if population.leader() and self.patience:
            last_seed = population.by_operator["seed"][-1]
            best = population.ranking.ranked[0]
            # Those that were already in flight had no chance to build on it.
            first = max(best.begun_by_its_end, best.number + 1, last_seed.number + 1)
            if sum(one.outcome != "delegated" for one in attempts[first:]) >= self.patience:
                raise SearchOver("patience")
        since_resuming = islice(reversed(attempts), len(attempts) - population.resumed_at)
        ended = (attempt for attempt in since_resuming if attempt.outcome not in _UNDECIDED)
        recent = list(islice(ended, _MOST_UNSCORED_IN_A_ROW))
        if len(recent) == _MOST_UNSCORED_IN_A_ROW and not any(one.dev_n for one in recent):
            warning = (
                f"{len(recent)} attempts in a row gave nothing to score. The last one ended with: "
                f"{recent[0].detail}"
            )
            raise SearchOver("barren", warning=warning)
