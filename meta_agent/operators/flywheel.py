"""Makes new train tasks like those that the parent fails, and keeps the ones that are sound."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from random import Random

from archive.call_cache import caching_calls
from archive.concurrency import as_finished
from archive.episodes import Task
from archive.errors import AttemptFailed, InputError
from archive.index import Recalled
from archive.records import TRAINERS, Attempt, Spend, Verifier
from archive.search_lock import waiting
from archive.training_data import Flaw, MadeTask, TaskBatch
from evaluators.arena import Arena
from evaluators.scoring.text import words
from evaluators.suite import SuiteError
from meta_agent.operators.base import Operator
from meta_agent.randomness import seeded_random
from meta_agent.training.settings import FlywheelSettings
from meta_agent.training.task_writer import TaskWriter
from model_ops.gateway.gateway import Outage

_INTERVAL_WITHOUT_TRAINING = 10  # attempts, where new tasks serve only the diagnosis
_UNSOLVED_SUBSET_WEIGHT = 0.25  # for a failure in a subset of which nothing has been solved
_AT_ONCE = 8


@dataclass(frozen=True)
class Flywheel(Operator):
    arena: Arena
    trusted: Collection[Verifier]
    settings: FlywheelSettings
    writer: TaskWriter | None  # None uses the suite's own generator
    training: Operator | None  # the operator that will train on the new tasks
    seed: int

    top_parents = 1
    makes_a_child = False

    @property
    def reads_failures(self) -> bool:
        return True

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        """One batch of tasks is made before each round of training."""
        if not (self.writer or self.arena.workshop.generates):
            return None
        used = self.population.by_operator
        last = used["flywheel"][-1].number if used["flywheel"] else -1
        if self.training:
            trained_since = any(used[name] and used[name][-1].number > last for name in TRAINERS)
            due = (last < 0 or trained_since) and bool(self.training.parents(parent))
        else:
            due = len(self.population.attempts) - last > _INTERVAL_WITHOUT_TRAINING
        return [parent] if due else None

    def least_cost(self, parent: Attempt) -> Spend:
        return self.training.least_cost(parent) if self.training else super().least_cost(parent)

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        batch = self.population.store.task_batches.get(attempt.id) or self._make_batch(attempt)
        made = (one for one in self.arena.workshop.made() if one.attempt == attempt.id)
        subsets = Counter(one.task.subset for one in made).most_common(8)
        detail = f"{batch.kept} new train tasks"
        if spread := ", ".join(f"{count} {name}" for name, count in subsets if name):
            detail += f" ({spread})"
        detail += ", held for `coevo review`." if self.settings.review and batch.kept else "."
        if batch.dropped:
            flaws = ", ".join(f"{n} {flaw.replace('_', ' ')}" for flaw, n in batch.dropped.items())
            detail += f" Dropped: {flaws}."
        return attempt.changed(outcome="made_tasks" if batch.kept else "failed", detail=detail)

    def _make_batch(self, attempt: Attempt) -> TaskBatch:
        arena, (parent,) = self.arena, self.population.parents_of(attempt)
        originals = self._failures(parent, seeded_random(self.seed, "flywheel", attempt.number))
        counts = Counter(task.text for task in arena.train)

        def identity(task: Task) -> str:
            """Where train has a text many times over, tasks differ by their inputs."""
            return task.id if counts[task.text] > 1 else " ".join(words(task.text))

        known = set(map(identity, [*arena.train, *(one.task for one in arena.workshop.made())]))
        kept, dropped = [], Counter[Flaw]()
        for original, draft in zip(originals, self._drafts(attempt, originals), strict=True):
            if not isinstance(draft, Task):
                dropped[draft] += 1
            elif identity(draft) in known:
                dropped["duplicate"] += 1
            else:
                known.add(identity(draft))
                made = MadeTask(
                    task=draft,
                    attempt=attempt.id,
                    author=self.writer.model if self.writer else "the suite's generator",
                    like=original.id,
                    status="held" if self.settings.review else "accepted",
                )
                kept.append(made)
        batch = TaskBatch(attempt=attempt.id, kept=len(kept), dropped=dropped)

        def finish() -> None:
            self.population.store.task_batches.put(attempt.id, batch)
            self.budget.ledger.call_cache.discard(attempt.id)

        arena.workshop.keep(kept, finish)
        return batch

    def _failures(self, parent: Attempt, random: Random) -> list[Task]:
        """Draw from the parent's failures, so a subset gets new tasks until it is mastered."""
        arena = self.arena
        solved, rates = arena.solved_on_train(parent.child), arena.train_rates()
        failed = [task for task in arena.train if solved.get(task.id) is False]
        failed = [task for task in failed if arena.verifier(task) in self.trusted]
        if not failed:
            raise AttemptFailed("It has failed no train task that a trusted verifier scores.")
        within_reach = {task.subset for task in arena.train if rates.get(task.id, (0, 0))[0]}
        weights = [1 if task.subset in within_reach else _UNSOLVED_SUBSET_WEIGHT for task in failed]
        return random.choices(failed, weights, k=self.settings.tasks)

    def _drafts(self, attempt: Attempt, originals: list[Task]) -> list[Task | Flaw]:
        errors: list[Exception] = []

        def draft(position: int) -> tuple[int, Task | Flaw]:
            random = seeded_random(self.seed, f"flywheel {position}", attempt.number)
            try:
                with caching_calls(attempt.id):
                    return position, self._draft(originals[position], random)
            except (SuiteError, InputError, Outage) as error:
                errors.append(error)
                return position, "unreadable"

        with waiting():
            drafts = dict(as_finished(draft, range(len(originals)), _AT_ONCE))
        if errors:
            self.population.store.warn(f"The flywheel could not make some tasks: {errors[0]}")
        return [drafts[position] for position in range(len(originals))]

    def _draft(self, original: Task, random: Random) -> Task | Flaw:
        """Return a new task like the original, or the reason why it has to be dropped."""
        workshop, writer = self.arena.workshop, self.writer
        task = writer.write(original, random) if writer else workshop.generate(original, random)
        if task is None:
            return "unreadable"
        made_by = "model" if writer else "generator"
        task = task.changed(made_by=made_by, environment=original.environment)
        if workshop.overlaps_held_out(task):
            return "overlaps_held_out"
        if flaw := workshop.check_flaw(task):
            return flaw
        return (
            task if not writer or self._solves_it_again(writer, task, original) else "not_passable"
        )

    def _solves_it_again(self, writer: TaskWriter, task: Task, original: Task) -> bool:
        """Return whether the writer can also pass its task from the request alone.

        Its own answer could pass a check that has nothing to do with the request it wrote.
        """
        workshop = self.arena.workshop
        if not workshop.scores_actions(task):
            return workshop.passes(task, writer.answer(task, original))
        checked = {"private", "answer", "inputs"}
        if task.model_dump(include=checked) == original.model_dump(include=checked):
            return False  # The request is new, but the check is still the original's.
        return not workshop.check_flaw(writer.act(task, original, workshop.world))
