"""Scores two ways of answering that need no model, as a floor for judging a gain."""

import itertools
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from archive.call_cache import caching_calls
from archive.concurrency import as_finished
from archive.episodes import Task, TaskResult
from archive.errors import BudgetSpent
from archive.results import Controls
from evaluators.data.examples import ExamplePool
from evaluators.stats import score_interval
from evaluators.suite import Suite, SuiteError, SuiteHung
from model_ops.gateway.gateway import Outage

_CANDIDATES = 10
_TRIAL_TASKS = 500
_AT_ONCE = 8
_MOST_HANGS = 4


def _marks(suite: Suite, tasks: Sequence[Task], answers: Sequence[str]) -> list[TaskResult]:
    hangs = itertools.count(1)

    def mark(at: int) -> tuple[int, TaskResult]:
        try:
            with caching_calls("controls"):
                grade = suite.grade(tasks[at], answers[at])
        except SuiteError as error:
            if suite.needs_judge or (isinstance(error, SuiteHung) and next(hangs) > _MOST_HANGS):
                raise
            return at, TaskResult(
                score=0.0
            )  # it is compared on all of the tasks, so it cannot skip one
        return at, TaskResult(score=grade.score, metrics=grade.metrics)

    found = dict(as_finished(mark, range(len(tasks)), _AT_ONCE))
    return [found[at] for at in range(len(tasks))]


def best_constant(suite: Suite, train: Sequence[Task]) -> str:
    """Among the commonest answers of train. Only a program is cheap enough to try several."""
    common = [answer for answer, _ in Counter(t.answer for t in train).most_common(_CANDIDATES)]
    tasks = [task for task in train if suite.verifier(task) == "program"][:_TRIAL_TASKS]
    if len(common) < 2 or not tasks:
        return next(iter(common), "")
    return max(common, key=lambda a: fmean(m.score for m in _marks(suite, tasks, [a] * len(tasks))))


def score_controls(
    suite: Suite, train: ExamplePool, tasks: Sequence[Task], constant: str | None = None
) -> Controls | None:
    """None if the scorer keeps hanging, or a judge fails or cannot be paid."""
    groups = [task.group for task in tasks]
    try:
        constant = best_constant(suite, train.tasks) if constant is None else constant
        marks = _marks(suite, tasks, [constant] * len(tasks))
        nearest = [
            n.answer for t in tasks for n in train.nearest(t.prompt, 1, outside_group=t.group)
        ]
        copied = _marks(suite, tasks, nearest) if nearest else []
    except (SuiteError, Outage, BudgetSpent):
        return None
    return Controls(
        constant_answer=constant,
        constant=score_interval([mark.score for mark in marks], groups),
        nearest=score_interval([mark.score for mark in copied], groups) if copied else None,
        constant_marks={task.id: mark for task, mark in zip(tasks, marks, strict=True)},
    )
