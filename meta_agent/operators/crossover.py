"""Joins two harnesses that solve different dev tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from archive.index import Recalled
from archive.records import Attempt, Harness
from archive.store import ancestry
from evaluators.arena import Arena
from harness_gen.builtin.crossover import cross
from meta_agent.operators.base import Operator
from meta_agent.proposals.writing import ProposalWriter
from meta_agent.selection.parents import complement

_CANDIDATES = 6


@dataclass(frozen=True)
class Crossover(Operator):
    """A proposer that writes code writes the child. Otherwise it is a three-way merge."""

    arena: Arena
    proposals: ProposalWriter
    on_step: Callable[[str], None]

    @property
    def reads_failures(self) -> bool:
        return self.proposals.proposer.writes_code

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        ranked = self.population.ranking.ranked
        gained = (attempt for attempt in ranked if attempt.outcome in ("scored", "improved"))
        candidates = list(islice(gained, _CANDIDATES))
        if parent not in candidates:
            return None
        joined = {key for one in self.population.by_operator["join"] for key in one.parents[1:]}
        others = [other for other in candidates if other.child.harness != parent.child.harness]
        others = [other for other in others if other.id not in joined and other.operator != "join"]
        adds = {other.id: complement(self.arena, parent, other) for other in others}
        for other in sorted(others, key=lambda other: -adds[other.id]):
            if adds[other.id] and self._is_new(parent, other):
                return [parent, other]
        return None

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        if self.proposals.proposer.writes_code:
            self.on_step("crossover: proposing")
            return self.proposals.with_child(attempt, recalled)
        first, second = self.population.parents_of(attempt)
        harness = self.population.store.add_harness(self._merged(first, second))
        return attempt.changed(
            pairing=first.child.changed(harness=harness),
            hypothesis=f"{first.id} and {second.id} solve different tasks, so their edits add up.",
        )

    def _common_ancestor(self, first: Attempt, second: Attempt) -> str | None:
        """Return the latest harness that both descend from."""
        attempts = self.population.by_id
        theirs = {attempt.child.harness for attempt in ancestry(attempts, second)}
        ours = (attempt.child.harness for attempt in reversed(ancestry(attempts, first)))
        return next((harness for harness in ours if harness in theirs), None)

    def _merged(self, first: Attempt, second: Attempt) -> Harness:
        harnesses, ancestor = self.population.store.harnesses, self._common_ancestor(first, second)
        ours, theirs = harnesses[first.child.harness], harnesses[second.child.harness]
        return cross(ours, theirs, harnesses[ancestor] if ancestor else None)

    def _is_new(self, first: Attempt, second: Attempt) -> bool:
        if not self.proposals.proposer.writes_code:
            return self.population.store.harnesses.get(self._merged(first, second).id) is None
        pair = frozenset({first.child.harness, second.child.harness})
        tried = self.population.crossovers_of[pair]
        return not tried and self._common_ancestor(first, second) not in pair
