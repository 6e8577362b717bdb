"""Fine-tunes the parent on replies that succeed on train: its own, references and a teacher's."""

from dataclasses import dataclass

from archive.index import Recalled
from archive.records import Attempt, Pairing, Spend
from meta_agent.operators.base import Operator
from meta_agent.training.pacing import Pacing
from meta_agent.training.rounds import TASKS_AT_ONCE, Rounds

_LEAST_TRAINING = Spend(seconds=30)  # With less, the time would go on loading the model.


@dataclass(frozen=True)
class Sft(Operator):
    rounds: Rounds
    pacing: Pacing | None  # None if there are no references, and the bandit alone sets the pace

    top_parents = 1
    trains = True

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        """The first parent gives the harness, and the last the weights.

        A pairing that answers in code has no reply to train on. Nor has one that solves nothing,
        unless another source fills in.
        """
        parents = self.pacing.parents(parent) if self.pacing else [parent]
        calls_the_model = self.rounds.arena.asking_rate(parents[0].child) * TASKS_AT_ONCE >= 1
        has_rows = parents[0].dev_score or self.rounds.sources.fill_in
        return parents if has_rows and calls_the_model else None

    def least_cost(self, parent: Attempt) -> Spend:
        arena = self.rounds.arena
        tasks = min(TASKS_AT_ONCE, len(arena.train), self.rounds.sampling.max_tasks)
        episodes = arena.dev_size + (tasks if self.pacing else 2 * tasks)
        return arena.cost(parent.child, episodes) + _LEAST_TRAINING

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        start = self.start(attempt)
        return self.rounds.train(attempt, start, piloted=start)

    def start(self, attempt: Attempt) -> Pairing:
        """Return the pairing that the round begins with."""
        parents = self.population.parents_of(attempt)
        return parents[0].child.changed(checkpoint=parents[-1].child.checkpoint)
