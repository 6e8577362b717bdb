"""Validates the steps that the `agent` proposer chooses. The scheduler then takes them first."""

from collections.abc import Mapping
from dataclasses import dataclass

from archive.records import TRAINERS, Attempt, Harness, MergeMethod, Move
from harness_gen.tools.toolset import ToolError
from meta_agent.operators.base import Operator
from meta_agent.operators.merge import Merge
from meta_agent.proposals.checks import ChildChecks
from meta_agent.selection.population import Population
from meta_agent.training.mixing import task_groups


@dataclass(frozen=True)
class AllowedMoves:
    attempt: Attempt  # the one whose proposer is choosing
    operators: Mapping[str, Operator]  # those that the campaign has on
    population: Population
    checks: ChildChecks

    @property
    def allowed(self) -> set[str]:
        # One that was itself asked for may not ask for another parent, or that might never end.
        return set(self.operators) - ({"mutate"} if self.attempt.requested_by else set())

    @property
    def _parent(self) -> Attempt:
        return self.population.parents_of(self.attempt)[0]

    def task_groups(self) -> dict[str, int]:
        groups = task_groups(self.checks.arena, self._parent.child)
        return {name: len(tasks) for name, tasks in groups.items()}

    def mutate(self, parent: Attempt) -> Move:
        if parent.id == self._parent.id:
            raise ToolError("That is the parent that you are editing.")
        return self._valid(Move(operator="mutate", parents=[parent.id]))

    def select(self, donor: Attempt) -> Move:
        for other in self.population.by_harness[self._parent.child.harness]:
            if other.child.checkpoint == donor.child.checkpoint:
                raise ToolError(f"Attempt {other.id} has paired that checkpoint with this harness.")
        return self._valid(Move(operator="select", parents=[self._parent.id, donor.id]))

    def merge(
        self, sources: list[Attempt], method: MergeMethod, weights: list[float], density: float
    ) -> Move:
        operator = self.operators["merge"]
        assert isinstance(operator, Merge)
        try:
            recipe = operator.recipe_for(sources, method, weights, density)
        except ValueError as error:
            raise ToolError(f"That cannot be merged: {error}.") from None
        return self._valid(
            Move(operator="merge", parents=[one.id for one in sources], recipe=recipe)
        )

    def train(self, mix: dict[str, float], edited: Harness | None) -> Move:
        groups, parent = self.task_groups(), self._parent
        if unknown := [name for name in mix if name not in groups]:
            raise ToolError(f"There is no group {unknown[0]!r}. The brief lists the groups.")
        if edited is None:
            if not self.checks.arena.asking_rate(parent.child):
                raise ToolError("This harness never calls the model, so there is nothing to train.")
            return self._valid(Move(operator="sft", parents=[parent.id], mix=mix))
        pairing = parent.child.changed(harness=self.population.store.add_harness(edited))
        move = self._valid(Move(operator="adapt", parents=[parent.id], harness=edited.id, mix=mix))
        self.checks.check(self.attempt.changed(pairing=pairing), must_be_new=False)
        return move

    def _valid(self, move: Move) -> Move:
        population = self.population
        for parent in (population.by_id[key] for key in move.parents):
            if parent.id not in population.ranking.scores or parent.outcome == "invalid":
                raise ToolError(
                    f"Attempt {parent.id} has no usable score, so it cannot be a parent."
                )
        if move.operator != "mutate" and self._weights_are_busy():
            raise ToolError("Another attempt is working on the weights. Edit the harness instead.")
        operator = self.operators["sft" if move.operator == "adapt" else move.operator]
        if not operator.budget.ledger.affords(
            operator.least_cost(population.by_id[move.parents[0]])
        ):
            raise ToolError("Too little of the budget is left for that.")
        return move

    def _weights_are_busy(self) -> bool:
        """Only one such step runs at a time, and one that waited would find its parent outdated."""
        population = self.population
        asked = (
            one for one in population.by_outcome["delegated"] if not population.by_requester[one.id]
        )
        operators: list[str] = [one.move.operator for one in asked if one.move]
        operators += [one.operator for one in population.by_outcome["unfinished"]]
        return any(name in (*TRAINERS, "merge", "select") for name in operators)
