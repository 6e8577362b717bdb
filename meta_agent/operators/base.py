"""What an operator is: one way of making a child from parents in the archive."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from archive.index import Recalled
from archive.records import Attempt, Spend
from meta_agent.budget import Budget
from meta_agent.selection.population import Population


@dataclass(frozen=True)
class Operator(ABC):
    population: Population
    budget: Budget

    # Weights are expensive to change, so some operators get only this many top-ranked parents.
    top_parents: ClassVar[int | None] = None
    trains: ClassVar[bool] = False
    makes_a_child: ClassVar[bool] = True

    @property
    def reads_failures(self) -> bool:
        """Whether the parent is diagnosed, and similar attempts are recalled, before `apply`."""
        return False

    @abstractmethod
    def parents(self, parent: Attempt) -> list[Attempt] | None:
        """Given a possible first parent, return all the parents, or None if it does not apply."""

    def least_cost(self, parent: Attempt) -> Spend:
        """Estimate the least that a child of this parent has to cost in order to win."""
        return self.budget.cost_to_win(parent)

    @abstractmethod
    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        """Return the attempt with its child pairing and hypothesis, or raise AttemptFailed.

        It may run again after a stop, so it stores what it has paid for, and seeds its choices.
        """
