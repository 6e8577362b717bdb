"""Makes new train tasks like those that the parent fails, and keeps the ones that are sound."""

from collections import Counter
from random import Random

from archive.curriculum import Flaw, MadeTask, TaskBatch
from archive.episodes import Task
from archive.errors import AttemptFailed, InputError
from archive.index import Recalled
from archive.receipts import keeping_receipts
from archive.records import TRAINERS, Attempt, Spend
from evaluators.parallel import as_finished
from evaluators.scorers import words
from evaluators.suite import SuiteError
from meta_agent.budget import to_win
from meta_agent.operators import sft
from meta_agent.sampling import is_trusted
from meta_agent.search import Search
from meta_agent.task_writer import TaskWriter
from model_ops.gateway import Outage

_WITHOUT_TRAINING = 10  # attempts between batches, where new tasks serve only the diagnosis
_HOPELESS = 0.25  # the weight of a failure in a subset of which nothing has been solved
_AT_ONCE = 8


def parents(search: Search, parent: Attempt) -> list[Attempt] | None:
    """One batch before each round of training."""
    used = search.population.by_operator
    last = used["flywheel"][-1].number if used["flywheel"] else -1
    if search.trains:
        trained_since = any(used[name] and used[name][-1].number > last for name in TRAINERS)
        due = (last < 0 or trained_since) and bool(sft.parents(search, parent))
    else:
        due = len(search.population.attempts) - last > _WITHOUT_TRAINING
    return [parent] if due and (search.writer or search.arena.workshop.generates) else None


def least_cost(search: Search, parent: Attempt) -> Spend:
    return (sft.least_cost if search.trains else to_win)(search, parent)


def _aims(search: Search, parent: Attempt, random: Random) -> list[Task]:
    """Its failures, so each subset gets new tasks as far as it is not yet mastered."""
    arena = search.arena
    solved, rates = arena.solved_on_train(parent.child), arena.train_rates()
    failed = [task for task in arena.train if solved.get(task.id) is False]
    failed = [task for task in failed if is_trusted(search, task)]
    if not failed:
        raise AttemptFailed("It has failed no train task that a trusted verifier scores.")
    within_reach = {task.subset for task in arena.train if rates.get(task.id, (0, 0))[0]}
    weights = [1 if task.subset in within_reach else _HOPELESS for task in failed]
    return random.choices(failed, weights, k=search.flywheel.tasks)


def _made(search: Search, like: Task, random: Random) -> Task | Flaw:
    workshop, writer = search.arena.workshop, search.writer
    task = writer.write(like, random) if writer else workshop.generate(like, random)
    if task is None:
        return "unreadable"
    task = task.changed(made_by="model" if writer else "generator", environment=like.environment)
    if workshop.overlaps_held_out(task):
        return "overlaps_held_out"
    if flaw := workshop.check_flaw(task):
        return flaw
    return task if not writer or _agrees(search, writer, task, like) else "not_passable"


def _agrees(search: Search, writer: TaskWriter, task: Task, like: Task) -> bool:
    """Its own answer may pass a check that has nothing to do with its request. So the writer has
    to pass again, from the request, and a check that is only the original's does not count."""
    workshop = search.arena.workshop
    if not workshop.scores_actions(task):
        return workshop.passes(task, writer.answer(task, like))
    unchanged = (task.private, task.answer, task.inputs) == (like.private, like.answer, like.inputs)
    return not unchanged and not workshop.check_flaw(writer.act(task, like, workshop.world))


def _draft(search: Search, attempt: Attempt, aims: list[Task]) -> list[Task | Flaw]:
    errors: list[Exception] = []

    def draft(at: int) -> tuple[int, Task | Flaw]:
        try:
            with keeping_receipts(attempt.id):
                return at, _made(search, aims[at], search.random(f"flywheel {at}", attempt.number))
        except (SuiteError, InputError, Outage) as error:
            errors.append(error)
            return at, "unreadable"

    drafts = dict(as_finished(draft, range(len(aims)), _AT_ONCE))
    if errors:
        search.store.warn(f"The flywheel could not make some tasks: {errors[0]}")
    return [drafts[at] for at in range(len(aims))]


def _likeness(task: Task, recurring: set[str]) -> str:
    """Where train has a text many times over, tasks differ by their inputs."""
    return task.id if task.text in recurring else " ".join(words(task.text))


def _turn(search: Search, attempt: Attempt, parent: Attempt) -> TaskBatch:
    aims = _aims(search, parent, search.random("flywheel", attempt.number))
    others = [*search.arena.train, *(one.task for one in search.arena.workshop.made())]
    recurring = {text for text, n in Counter(t.text for t in search.arena.train).items() if n > 1}
    known, kept, dropped = {_likeness(task, recurring) for task in others}, [], Counter[Flaw]()
    for like, task in zip(aims, _draft(search, attempt, aims), strict=True):
        if not isinstance(task, Task):
            dropped[task] += 1
        elif (text := _likeness(task, recurring)) in known:
            dropped["duplicate"] += 1
        else:
            known.add(text)
            kept.append(
                MadeTask(
                    task=task,
                    attempt=attempt.id,
                    author=search.writer.model if search.writer else "the suite's generator",
                    like=like.id,
                    status="held" if search.flywheel.review else "accepted",
                )
            )
    batch = TaskBatch(attempt=attempt.id, kept=len(kept), dropped=dropped)

    def finish() -> None:
        search.store.task_batches.put(attempt.id, batch)
        search.ledger.receipts.discard(attempt.id)

    search.arena.workshop.keep(kept, finish)
    return batch


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    (parent,) = search.parents_of(attempt)
    batch = search.store.task_batches.get(attempt.id) or _turn(search, attempt, parent)
    subsets = Counter(
        one.task.subset for one in search.arena.workshop.made() if one.attempt == attempt.id
    )
    spread = ", ".join(f"{count} {name}" for name, count in subsets.most_common(8) if name)
    held = ", held for `coevo review`" * bool(search.flywheel.review and batch.kept)
    detail = f"{batch.kept} new train tasks{spread and f' ({spread})'}{held}."
    if batch.dropped:
        flaws = ", ".join(f"{n} {flaw.replace('_', ' ')}" for flaw, n in batch.dropped.items())
        detail += f" Dropped: {flaws}."
    return attempt.changed(outcome="made_tasks" if batch.kept else "failed", detail=detail)
