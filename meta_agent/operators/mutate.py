"""Has the proposer edit the parent's harness, to test one hypothesis about its failures."""

from collections.abc import Callable
from dataclasses import dataclass

from archive.index import Recalled
from archive.records import Attempt, Spend
from meta_agent.operators.base import Operator
from meta_agent.proposals.diagnosing import Diagnoser
from meta_agent.proposals.writing import ProposalWriter


@dataclass(frozen=True)
class Mutate(Operator):
    diagnoser: Diagnoser
    proposals: ProposalWriter
    on_step: Callable[[str], None]

    @property
    def reads_failures(self) -> bool:
        return True

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        # A resumed run asks again, since its proposer or what is protected may have changed.
        edits = self.population.edits_of[parent.id]
        recent = (edit for edit in edits if edit.number >= self.population.resumed_at)
        has_none_left = any(edit.outcome in ("exhausted", "held_back") for edit in recent)
        return None if has_none_left else [parent]

    def least_cost(self, parent: Attempt) -> Spend:
        return self.diagnoser.least_cost(parent) + self.budget.cost_to_win(parent)

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        self.on_step("mutate: proposing")
        return self.proposals.with_child(attempt, recalled)
