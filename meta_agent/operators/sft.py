"""Rejection sampling: runs the parent on train, and fine-tunes it on its own successes."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from archive.episodes import Task
from archive.errors import AttemptFailed
from archive.index import Recalled
from archive.records import Attempt, Pairing, Plan, Spend
from evaluators.arena import Arena, Trace
from meta_agent.budget import exceeds
from meta_agent.operators.base import Operator
from meta_agent.randomness import seeded_random
from meta_agent.training.filtering import targets
from meta_agent.training.objectives import Objective, TrainingBatch
from meta_agent.training.rollouts import RejectionSampler, TaskOrder
from meta_agent.training.trainer import Trainer
from model_ops.jobs import SftSettings

_TASKS_AT_ONCE = 32
_FEWEST_ROWS = 4
_TRAINING_OVER_SERVING = 2.6  # the time to train on a call, against the time to serve it


@dataclass(frozen=True)
class Sft(Operator):
    arena: Arena
    order_tasks: TaskOrder
    sampler: RejectionSampler
    objective: Objective
    trainer: Trainer
    settings: SftSettings

    top_parents = 1
    trains = True

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        """A pairing that solves nothing, or that answers in code, gives no reply to train on."""
        calls_the_model = self.arena.asking_rate(parent.child) * _TASKS_AT_ONCE >= 1
        return [parent] if parent.dev_score and calls_the_model else None

    def least_cost(self, parent: Attempt) -> Spend:
        tasks = min(_TASKS_AT_ONCE, len(self.arena.train), self.sampler.settings.max_tasks)
        return self.arena.cost(parent.child, self.arena.dev_size + 2 * tasks)

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        (parent,) = self.population.parents_of(attempt)
        self.trainer.on_step("sft: collecting successful replies on train")
        traces, batch = self._sample_within_budget(attempt, parent.child)
        self.trainer.record(attempt.id, attempt, batch)
        if len(batch.rows) < _FEWEST_ROWS:
            raise AttemptFailed(
                f"{len(traces)} train episodes gave only {len(batch.rows)} replies to train on."
            )
        kept = sum(not admission.refused for admission in batch.admissions)
        return attempt.changed(
            pairing=self.trainer.train(attempt, parent.child, batch, self.settings),
            hypothesis=f"Fine-tuning on {len(batch.rows)} of its own successful replies.",
            detail=f"{len(batch.admissions)} of {len(traces)} rollouts succeeded, and {kept} of "
            "those were kept for training.",
        )

    def _sample_within_budget(
        self, attempt: Attempt, pairing: Pairing
    ) -> tuple[list[Trace], TrainingBatch]:
        # Costs are counted from the attempt's start, so that a resumed run samples the same tasks.
        caps = self.budget.for_training(pairing, self.budget.ledger.account(attempt.id).total())
        traces: list[Trace] = []
        batch = self.objective.batch([])
        for done, tasks in enumerate(self._planned_tasks(attempt, pairing), start=1):
            traces += self.sampler.sample(pairing, tasks)
            batch = self.objective.batch(trace.episode for trace in traces)
            cost = sum((trace.episode.cost for trace in traces), self._training_cost(traces, batch))
            with_most_of_another = cost * ((done + 0.8) / done)
            if exceeds(with_most_of_another, caps) or not batch.rows:
                break
        return traces, batch

    def _planned_tasks(self, attempt: Attempt, pairing: Pairing) -> Iterator[list[Task]]:
        """Yield the tasks in groups. Their order is stored, since sampling would change it."""
        plans, sampling = self.population.store.plans, self.sampler.settings
        plan = plans.get(attempt.id)
        if plan is None:
            random = seeded_random(self.trainer.seed, "sft", attempt.number)
            ordered = self.order_tasks(self.arena, pairing, sampling.trusted, random)
            plan = Plan(tasks=[task.id for task in ordered[: sampling.max_tasks]])
            plans.put(attempt.id, plan)
        tasks = self.arena.find(plan.tasks)
        for start in range(0, len(tasks), _TASKS_AT_ONCE):
            yield tasks[start : start + _TASKS_AT_ONCE]

    def _training_cost(self, traces: list[Trace], batch: TrainingBatch) -> Spend:
        # Only first tries are timed, because a retry finds its prompt in the cache.
        first_tries = (trace.episode for trace in traces if not trace.episode.repeat)
        calls = [c for one in first_tries for c in targets(one, self.arena.scores_state).values()]
        serving_s = fmean(call.compute_s for call in calls) if calls else 0.0
        tokens = sum(len(row.prompt_ids) + len(row.completion_ids) for _, row in batch.rows)
        seconds = _TRAINING_OVER_SERVING * serving_s * len(batch.rows)
        return Spend(tokens=tokens, seconds=seconds) * self.settings.epochs
