"""On-policy RL: samples a few tasks several times each, updates the weights, and repeats."""

from collections.abc import Collection
from dataclasses import dataclass

from archive.errors import AttemptFailed
from archive.index import Recalled
from archive.records import Attempt, Pairing, Plan, Spend, Verifier
from evaluators.arena import Arena
from meta_agent.budget import exceeds
from meta_agent.operators.base import Operator
from meta_agent.randomness import seeded_random
from meta_agent.training.objectives import Objective
from meta_agent.training.rollouts import mixed_results_first
from meta_agent.training.settings import RlSettings
from meta_agent.training.trainer import Trainer
from model_ops.jobs import SftSettings


@dataclass(frozen=True)
class Rl(Operator):
    arena: Arena
    trusted: Collection[Verifier]
    objective: Objective
    trainer: Trainer
    settings: RlSettings
    lora: SftSettings

    top_parents = 3
    trains = True

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        """It starts from fine-tuned weights, so that a group has successes to learn from."""
        fine_tuned = self.population.store.checkpoints[parent.child.checkpoint].parents
        return [parent] if fine_tuned else None

    def least_cost(self, parent: Attempt) -> Spend:
        one_step = min(self.settings.tasks, len(self.arena.train)) * self.settings.samples
        return self.arena.cost(parent.child, self.arena.dev_size + one_step)

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        (parent,) = self.population.parents_of(attempt)
        pairing, updates, account = parent.child, 0, self.budget.ledger.account(attempt.id)
        caps = self.budget.for_training(pairing, account.total())
        for step in range(self.settings.steps):
            begun = self.population.store.plans.get(f"{attempt.id}/{step}")
            if step and not begun and exceeds(account.total() * (1 + 1 / step), caps):
                break
            try:
                trained = self._step(attempt, step, pairing)
            except AttemptFailed as error:
                if not updates:
                    raise
                attempt = attempt.changed(detail=f"Step {step + 1} failed: {error}")
                break
            updates += trained != pairing
            pairing = trained
        if not updates:
            raise AttemptFailed("No task's rollouts differed in reward, so nothing was learned.")
        hypothesis = f"{updates} of {self.settings.steps} RL steps towards the better rollouts."
        return attempt.changed(pairing=pairing, hypothesis=hypothesis)

    def _step(self, attempt: Attempt, step: int, pairing: Pairing) -> Pairing:
        """Sample and update once. The tasks and the result are stored, for a resumed run."""
        key, settings, plans = f"{attempt.id}/{step}", self.settings, self.population.store.plans
        plan = plans.get(key)
        if plan is None:
            random = seeded_random(self.trainer.seed, f"rl {step}", attempt.number)
            tasks = mixed_results_first(self.arena, self.trusted, random)[: settings.tasks]
            plan = Plan(tasks=[task.id for task in tasks])
            plans.put(key, plan)
        if plan.checkpoint:
            return pairing.changed(checkpoint=plan.checkpoint)
        self.trainer.on_step(f"rl: sampling, step {step + 1}")
        # Each attempt draws other samples, or a second from the same parent would repeat the first.
        first = 1 + settings.samples * attempt.number
        repeats, tasks = range(first, first + settings.samples), self.arena.find(plan.tasks)
        traces = self.arena.run_train(pairing, tasks, repeats, settings.temperature)
        batch = self.objective.batch([trace.episode for trace in traces])
        self.trainer.record(key, attempt, batch)
        if batch.rows:
            lora = self.lora.changed(learning_rate=settings.learning_rate, epochs=1)
            parent = self.population.parents_of(attempt)[0]
            seconds = self.budget.for_training(parent.child, Spend()).get("seconds")
            pairing = self.trainer.train(attempt, pairing, batch, lora, seconds)
        plans.put(key, plan.changed(checkpoint=pairing.checkpoint))
        return pairing
